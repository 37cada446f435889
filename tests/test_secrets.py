"""No part of a secret shows where a message cuts a text short."""

import pytest

import toy

SECRET = "hunter2-" + "abcdefghij" * 9
URL = f"https://me:{SECRET}@example.com/?sig={SECRET}"


def assert_hidden(zoo, *args, code):
    result = zoo.run(*args, code=code)
    shown = result.stdout + result.stderr + "".join(file.read_text() for file in zoo.out.glob("**/runs/**/*.json"))
    assert "hunter2" not in shown and "cdefghij" not in shown
    return shown


@pytest.mark.parametrize("value", ["$(api_token)", "[$(api_token)]", URL.replace("hunter2-", "hunter2+")])
@pytest.mark.parametrize("secret", [SECRET, f"hunter2\\{SECRET}"])
def test_a_value_of_the_wrong_type(zoo, value, secret):
    zoo.write("m/config.yaml", f"onnx: m.onnx\napi_token: {secret}\ngops: {value}\n")
    assert "must be a number, not" in assert_hidden(zoo, "list", code=2)


def test_a_secret_of_the_config_in_a_commands_output(zoo):
    entry = {"command": "echo took $(api_token)", "metrics": {"x": {"regex": "took (.*)"}}}
    zoo.case("m", api_token=SECRET, commands={"run": [entry]})
    assert "must be a number, not '***'" in assert_hidden(zoo, "run", code=1)


def test_a_line_of_a_label_file(zoo):
    toy.add_scored_case(zoo, count=1)
    zoo.env["MY_TOKEN"] = SECRET
    zoo.write("images/val.txt", f"1.png 1\n0.png {SECRET}")
    assert "not '0.png ***'" in assert_hidden(zoo, "lmdb", code=2)


@pytest.mark.parametrize("space", [" ", "\n"])
def test_a_url_across_the_start_of_a_logs_tail(zoo, space):
    log = zoo.write("log.txt", f"{URL}{space}end{' ' * 8140}\n")
    zoo.case("m", commands={"build": f"cat {log}; exit 1"})
    assert "end" in assert_hidden(zoo, "build", code=1).split()
