import json
import os
import resource
import signal
import subprocess

import pytest

from support import is_alive, wait_for

BUILD = ("build", "--mlir")
# Ignores SIGTERM, and leaves a child, a daemon in a session of its own, and one with no environment.
STUBBORN = """#!/bin/sh
trap '' TERM
sleep 300 & echo $! >>pids
(setsid sleep 300 & echo $! >>pids)
(env -i sleep 300 & echo $! >>pids)
echo $$ >>pids; touch started; wait
"""


def survivors(zoo, case):
    pids = (zoo.out / case / "pids").read_text().split()
    assert len(pids) == 4
    return list(filter(is_alive, pids))


@pytest.mark.parametrize(("flags", "keys"), [(["--timeout", "1"], {}), (["--timeout", "200"], {"timeout": 1})])
def test_a_time_limit_ends_the_whole_process_tree(zoo, flags, keys):
    zoo.program("stubborn", STUBBORN)
    zoo.case("m", mlir_transform="stubborn", **keys)
    step = zoo.steps(*BUILD, *flags, code=1)["m/mlir_transform"]
    assert (step["status"], step["reason"]) == ("timeout", "stopped at the time limit of 1 s")
    assert not survivors(zoo, "m")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_after_a_signal_no_child_lives_on_and_the_next_invocation_goes_on(zoo, number):
    zoo.program("stubborn", STUBBORN)
    zoo.case("m", mlir_transform="echo once >>count", mlir_calibration='[ -n "$MENDED" ] || stubborn')
    process = zoo.start(*BUILD)
    wait_for((zoo.out / "m/started").exists)
    process.send_signal(number)
    process.communicate()
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    wait_for(lambda: not survivors(zoo, "m"), seconds=20 if number == signal.SIGKILL else 0)
    zoo.env["MENDED"] = "1"
    assert zoo.ran(*BUILD) == ["mlir_calibration"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("exit 3", "exit code 3"),
        ("kill -SEGV $$", "killed by SIGSEGV"),
        ("sh -c 'kill -ABRT $$'; exit $?", "killed by SIGABRT"),
        ("no-such-compiler --help", "command not found: no-such-compiler"),
        ("/dev/null", "not executable"),
        ("kill -KILL $$", "lack of memory"),
        ("dd if=/dev/zero of=/dev/full count=1", "the disk is full"),
    ],
)
def test_a_failure_names_its_cause(zoo, line, cause):
    zoo.case("m", mlir_transform=line)
    assert cause in zoo.steps(*BUILD, code=1)["m/mlir_transform"]["reason"]


def test_a_failure_stops_only_what_depends_on_it_and_is_listed_last(zoo):
    zoo.case("bad", shapes=[[1], [2]], mlir_transform="echo the reason; [ $(shape_key) = 2 ]", deploy="touch ../built")
    zoo.case("good", deploy="touch ../built")
    stderr = zoo.error(*BUILD, "--report", "report.json", code=1)
    assert stderr.splitlines()[-3:] == [
        "FAILED bad-1/mlir_transform: exit code 1",
        "  log: output/bad-1/mlir_transform.log",
        "  | the reason",
    ]
    assert sorted(path.parent.name for path in zoo.out.glob("*/built")) == ["bad-2", "good"]
    assert json.loads((zoo.root / "report.json").read_text()) == {"succ_cases": ["good"], "failed_cases": ["bad"]}


def test_256_failures_still_exit_1(zoo):
    zoo.case("m", shapes=[[size] for size in range(1, 257)], mlir_transform="false")
    assert "256 failed" in zoo.error(*BUILD, code=1)


def test_exit_on_error_stops_the_rest(zoo):
    zoo.case("a", mlir_transform="false")
    zoo.case("b", mlir_transform="true")
    steps = zoo.steps(*BUILD, "--exit-on-error", "--jobs", 1, code=1)
    assert steps["b/mlir_transform"]["status"] == "skipped"


def test_retries_rerun_a_step_and_mark_it_flaky(zoo):
    zoo.case("m", mlir_transform="echo >>../tries; [ `wc -l <../tries` = 3 ]", retries=2)
    assert "FLAKY m/mlir_transform" in zoo.run(*BUILD).stderr
    zoo.case("n", mlir_transform="echo >>../failures; false", retries=1)
    zoo.run(*BUILD, "n", code=1)
    assert (zoo.out / "failures").read_text() == "\n\n"


def test_xfail_expects_a_failure_and_reports_a_surprise_pass(zoo):
    zoo.case("known", mlir_transform="false", deploy="true", xfail="no kernel yet")
    zoo.case("mended", mlir_transform="true", xfail="no kernel yet")
    stderr = zoo.run(*BUILD).stderr
    assert "XFAIL known BM1684X: failed as expected (no kernel yet)" in stderr
    assert "XPASS mended BM1684X: a surprise pass" in stderr
    zoo.case("known", mlir_transform="false", xfail={"run": "hangs the chip"})
    zoo.run(*BUILD, code=1)


def test_long_and_binary_output_costs_no_memory(zoo):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (200 << 20, 200 << 20))

    zoo.case("m", mlir_transform=r"head -c 300M /dev/zero; printf '\n\377\376\033[31m the end'; false")
    assert "| \ufffd\ufffd the end" in zoo.error(*BUILD, code=1, preexec_fn=limit_memory)
    assert (zoo.out / "m/mlir_transform.log").stat().st_size > 300 << 20
    (zoo.out / "m/mlir_transform.log").unlink()


def test_steps_get_no_stdin(zoo):
    zoo.case("m", mlir_transform="cat >got")
    process = zoo.start(*BUILD, stdin=subprocess.PIPE)
    process.communicate("meant for someone else")
    assert (zoo.out / "m/got").read_text() == ""


def test_a_full_disk_is_a_clear_error_that_corrupts_nothing(zoo, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace, for a small file system")
    zoo.case("a", mlir_transform="echo fine >out")
    zoo.case("b", mlir_transform="head -c 300K /dev/zero >out")
    script = """mkdir output; mount -t tmpfs -o size=1M none output; "$@" a
        cat /dev/zero >output/filler; "$@" b 2>../full; echo $? >>../full
        rm output/filler; "$@" --json"""
    steps = json.loads(zoo.run(*BUILD, prefix=["unshare", "-rm", "sh", "-c", script, "sh"]).stdout)["steps"]
    assert (tmp_path / "full").read_text().endswith("No space left on device\n1\n")
    assert [step["status"] for step in steps] == ["cached", "ok"]


def test_a_second_invocation_waits_and_says_for_whom(zoo):
    zoo.case("m", mlir_transform="echo >>runs; until [ -e go ]; do sleep 0.05; done")
    first = zoo.start(*BUILD)
    wait_for((zoo.out / "m/runs").exists)
    second = zoo.start(*BUILD)
    assert f"waiting for `tpu-bench build` (process {first.pid} on" in second.stderr.readline()
    (zoo.out / "m/go").touch()
    first.communicate()
    assert "1 cached" in second.communicate()[1]


def test_secrets_reach_no_file_and_no_message(zoo):
    zoo.env |= {"HUB_TOKEN": "hf/inherited", "ORDINARY": "not-in-any-file"}
    line = "echo $(env:HUB_TOKEN) $(api_token) $DB_PASSWORD $A; : https://me:in-a-url@example.com/; false"
    zoo.case(
        "m", mlir_transform=line, api_token="a-config-key", mlir_build_env=["A=x=y", "DB_PASSWORD=from-the-config"]
    )
    said = zoo.error(*BUILD, code=1) + zoo.run("show", "--mlir").stdout + zoo.run(*BUILD, "--dry-run", "--json").stdout
    written = "".join(path.read_text() for path in zoo.out.rglob("*") if path.is_file())
    for secret in ("hf/inherited", "a-config-key", "from-the-config", "in-a-url", "not-in-any-file"):
        assert secret not in said + written
    assert "export A=x=y" in (zoo.out / "m/mlir_transform.cmd").read_text()
    assert (zoo.out / "m/mlir_transform.log").read_text().endswith("* x=y\n")


def test_a_space_in_the_zoos_path_is_an_error_for_shell_lines(zoo):
    zoo.case("my models/m", mlir_transform="cat $(home)/model")
    assert "holds a space, which breaks this case's shell lines" in zoo.error(*BUILD)


def test_every_run_leaves_a_trace(zoo):
    zoo.case("m", mlir_transform="sleep 0.2", mlir_calibration="false")
    zoo.run(*BUILD, code=1)
    whole, first, second = json.loads((zoo.out / "logs/build.trace.json").read_text())["traceEvents"]
    assert (whole["name"], first["name"], second["args"]["status"]) == ("build", "m/mlir_transform", "failed")
    assert first["dur"] >= 200_000
    assert first["ts"] + first["dur"] <= second["ts"]


def test_a_terminal_gets_a_bar_and_colour_and_a_log_gets_neither(zoo):
    def on_a_terminal():
        ours, theirs = os.openpty()
        process = zoo.start(
            *BUILD, "--force", stderr=theirs, prefix=["sh", "-c", 'stty cols 100 rows 24 <&2; "$@"', "sh"]
        )
        process.communicate()
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as terminal:
            return terminal.read(1 << 16).decode()

    zoo.env |= {"TERM": "xterm", "NO_COLOR": ""}
    zoo.case("m", mlir_transform="true")
    assert "0/1 steps" in (shown := on_a_terminal())
    assert "\x1b[32mok" in shown
    assert "\x1b" not in zoo.run(*BUILD, "--force").stderr
    zoo.env["NO_COLOR"] = "1"
    assert "\x1b[32m" not in on_a_terminal()
