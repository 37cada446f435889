"""Which old result each row is held to, and which of its metrics."""

import shutil

import pytest

import toy
from timings import add_reporter


def changes(zoo, *words, code):
    found = zoo.json(*words, code=code)["comparison"]["changes"]
    return {f"{each['row']} {each['metric']}": (each["verdict"], each["old"]) for each in found}


@pytest.mark.thorough
def test_previous_is_each_row_s_last_result_on_any_run_s_targets(zoo):
    add_reporter(zoo, "a", [10, 10], ["FP32", "INT8"])
    zoo.run("run", "-t", "cpu,iree")
    add_reporter(zoo, "a", [12, "crash"], ["FP32", "INT8"])
    zoo.run("run", code=1)
    add_reporter(zoo, "a", [12, 12], ["FP32", "INT8"])
    assert changes(zoo, "run", "--baseline", "previous", code=1) == {
        "a INT8 cpu time": ("regression", 10),
        "a FP32 cpu time": ("same", 12),
    }


def test_an_outdir_is_a_baseline_for_the_cases_of_its_earlier_runs_too(zoo):
    for name in "ab":
        add_reporter(zoo, name, 10)
        zoo.run("run", name, "-o", "old")
    zoo.write("a/FP32.txt", "20")
    assert changes(zoo, "run", "--baseline", "old", code=1)["a FP32 cpu time"] == ("regression", 10)


@pytest.mark.thorough
@pytest.mark.parametrize("failure", ["crash", "50", "15"], ids=["a crash", "a missed gate", "a regression"])
def test_a_failure_does_not_replace_a_good_result_under_a_tag(zoo, failure):
    add_reporter(zoo, "a", 10, expect={"metric": "time", "at_most": 20})
    zoo.run("run", "--tag", "good")
    zoo.write("a/FP32.txt", failure)
    zoo.run("run", "--tag", "good", *(["--baseline", "good"] if failure == "15" else []), code=1)
    zoo.write("a/FP32.txt", "15")
    assert changes(zoo, "run", "--baseline", "good", code=1) == {"a FP32 cpu time": ("regression", 10)}


@pytest.mark.thorough
@pytest.mark.parametrize(("selection", "cwd"), [("vision", "."), ("vis*", "."), (".", "vision")])
def test_a_case_that_was_renamed_inside_a_selected_folder_has_vanished(zoo, selection, cwd):
    for name in ("vision/a", "vision/b", "text/c", "text/d"):
        add_reporter(zoo, name, 10)
    zoo.run("run", "--tag", "good")
    (zoo.root / "vision/b").rename(zoo.root / "vision/e")
    shutil.rmtree(zoo.root / "text/c")
    found = zoo.json("run", selection, "--baseline", "good", cwd=cwd, code=1)["comparison"]
    assert [(x["row"][0], x["verdict"]) for x in found["changes"]] == [("b", "vanished"), ("e", "new"), ("a", "same")]
    assert [x["row"][0] for x in zoo.json("compare", "good", code=1)["changes"] if x["fails"]] == ["b"]


def test_an_expected_failure_excuses_its_own_row_and_no_other(zoo):
    add_reporter(zoo, "a", [10, 10], ["FP32", "INT8"])
    zoo.run("run", "--tag", "good")
    keys = {"xfail": "INT8 crashes", "expect": {"metric": "time", "at_most": 10.2}}
    add_reporter(zoo, "a", [10, "crash"], ["FP32", "INT8"], **keys)
    assert "NOT JUDGED a INT8 cpu: the case failed as expected" in zoo.run("run", "--baseline", "good").stderr
    zoo.write("a/FP32.txt", "10.3")
    assert zoo.json("run", "--baseline", "good", code=1)["summary"] == "1 missed gate"


@pytest.mark.thorough
def test_each_declared_metric_is_judged_and_no_direction_is_guessed_into_a_pass(zoo):
    units = {"time": "ms", "p99": "ms", "throughput": "FPS", "miss_rate": "%", "val_loss": "", "widgets": ""}
    metrics = {name: {"regex": f"{name}=(.+)"} | ({"unit": unit} if unit else {}) for name, unit in units.items()}
    metrics["time"]["take"] = "mean"
    zoo.case("a", processes=2, commands={"run": [{"command": "cat $(home)/out", "metrics": metrics}]})

    def night(*flags, code=0, **values):
        zoo.write("a/out", "".join(f"{name}={values.get(name, 10)}\n" for name in units))
        return zoo.json("run", *flags, code=code)

    night("--tag", "good")
    found = night("--baseline", "good", code=1, p99=90, throughput=5, miss_rate=30, val_loss=20, widgets=20)
    assert {each["metric"]: each["verdict"] for each in found["comparison"]["changes"]} == {
        **dict.fromkeys(("p99", "throughput", "val_loss"), "regression"),
        "miss_rate": "inconclusive",
        "widgets": "not comparable",
        "p50": "same",
    }
    assert night("--baseline", "good", widgets=20)["verdict"] == "undecided"
    zoo.run("report", "--exit-code", "--strict", code=1)


@pytest.mark.thorough
def test_sides_that_differ_in_their_settings_say_so(zoo):
    toy.add_case(zoo, threads=1)
    zoo.run("run", "--tag", "good")
    warnings = zoo.run("run", "--baseline", "good", "--set", "threads=2", "--threshold", "9999%").stdout
    assert "1 against 2 threads" in warnings and "no --set against --set threads=2" in warnings


@pytest.mark.thorough
def test_accuracy_is_judged_on_the_samples_in_common(zoo):
    toy.add_scored_case(zoo, count=8)
    zoo.run("precision", "--tag", "good")
    toy.picture(0, seed=99).save(zoo.root / "images/hard.png")
    with (zoo.root / "images/val.txt").open("a") as labels:
        labels.write("hard.png 7\n")
    assert changes(zoo, "precision", "--baseline", "good", "--strict", code=0) == {
        "toy FP32 cpu top1": ("same", 1),
        "toy FP32 cpu top5": ("same", 1),
    }
    toy.save_model(zoo.root / "toy/model.onnx", gain=-1)
    found = zoo.json("precision", "--baseline", "good", code=1)["comparison"]["changes"]
    assert {(x["verdict"], x["new"], x["basis"]) for x in found} == {("regression", 0, "8 samples in common")}
    assert found[0]["lost"] == [f"{index}.png" for index in range(8)]
