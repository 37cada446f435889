"""Sides that look alike and are not: bmodels of one shape, two compilers, tables, and a run's own tag."""

import shutil
import signal

import pytest

import bmrt
import toy
from support import Zoo, wait_for
from timings import TIME, add_reporter

pytestmark = pytest.mark.thorough


@pytest.fixture
def board(tmp_path):
    bmrt.install(zoo := Zoo(tmp_path / "board", "name: board\n"))
    return zoo


def deploy(zoo, *stems):
    zoo.write("m/mlir.config.yaml", f"name: m\ntime_rounds: 3\ndeploy: {list(map(bmrt.deploy, stems))}\n")


def set_times(zoo, times):
    for stem, ms in times.items():
        zoo.write(f"output/m/{stem}.bmodel", f"SECONDS_EACH={ms / 1000}" if ms else "exit 1")


@pytest.mark.parametrize("baseline", ["previous", "good"])
def test_each_of_two_bmodels_of_one_shape_is_held_to_its_own_result(board, baseline):
    deploy(board, "a", "b")
    for ms, code in ((2, 0), (None, 1)):
        set_times(board, {"a": ms, "b": 4})
        board.run("run", "--mlir", "--tag", "good", code=code)
    set_times(board, {"a": 3.9})
    changes = board.json("run", "--mlir", "--baseline", baseline, code=1)["comparison"]["changes"]
    assert [(each["verdict"], round(each["old"])) for each in changes] == [("regression", 2), ("same", 4)]


def test_a_failed_bmodel_is_not_answered_by_its_twin(board):
    deploy(board, "a", "b")
    set_times(board, {"a": None, "b": 4})
    board.run("run", "--mlir", code=1)
    deploy(board, "b")
    assert "cannot measure this row any more" in board.error("run", "--rerun-failed", code=1)


def test_previous_keeps_to_the_runs_of_one_compiler(board):
    deploy(board, "a")
    board.write("m/nntc.config.yaml", "name: m\ntime_rounds: 3\nfp_compile_options: x\n")
    set_times(board, {"a": 2, "1b.fp.compilation/compilation": 20})
    board.run("run", "--mlir")
    board.run("run")
    set_times(board, {"a": 15})
    board.run("run", "--mlir", "--baseline", "previous", code=1)
    board.run("run", "--baseline", "previous")


def test_a_few_samples_in_common_do_not_decide(zoo):
    toy.add_scored_case(zoo, count=8)
    zoo.run("precision", "--tag", "good")
    for index in range(1, 8):
        toy.picture(index % 4, seed=100 + index).save(zoo.root / f"images/{index}.png")
    changes = zoo.json("precision", "--baseline", "good", "--strict", code=1)["comparison"]["changes"]
    assert {each["verdict"] for each in changes} == {"inconclusive"}


def test_a_table_is_a_baseline_for_each_of_its_metrics(zoo):
    metrics = {"time": {"regex": r"(\d+) ms", "unit": "ms"}, "power": {"regex": r"(\d+) W", "unit": "W"}}
    zoo.case("a", commands={"run": [{"command": "cat $(home)/out", "metrics": metrics}]})
    zoo.write("a/out", "10 ms, 10 W")
    zoo.run("run")
    shutil.copy(zoo.out / "stats.csv", zoo.root / "old.csv")
    zoo.write("a/out", "10 ms, 900 W")
    changes = zoo.json("run", "--baseline", "old.csv", code=1)["comparison"]["changes"]
    assert [(each["metric"], each["old"]) for each in changes if each["fails"]] == [("power", 10)]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_table_of_an_interrupted_night_is_no_pass(zoo, number):
    line = "if [ -e $(root)/hold ]; then touch $(root)/waiting; sleep 60; fi; echo 10"
    zoo.case("a", commands={"run": [{"command": line, "metrics": TIME}]})
    zoo.run("run")
    zoo.write("hold", "")
    process = zoo.start("run")
    wait_for((zoo.root / "waiting").exists)
    process.send_signal(number)
    process.communicate()
    assert zoo.json("report", "output/stats.csv", "--exit-code", code=2)["verdict"] == "undecided"


def test_a_limited_run_neither_serves_as_previous_nor_mends_a_gate(zoo):
    toy.add_scored_case(zoo, count=8)
    zoo.run("precision")
    zoo.run("precision", "--limit", 1)
    toy.save_model(zoo.root / "toy/model.onnx", gain=-1)
    changes = zoo.json("precision", "--baseline", "previous", code=1)["comparison"]["changes"]
    assert len(changes[0]["lost"]) == 8
    zoo.run("precision", "--limit", 1)
    assert "other runs: toy cpu" in zoo.json("report", "--exit-code", code=1)["summary"]


def test_a_trial_of_other_shapes_does_not_serve_as_previous(zoo):
    add_reporter(zoo, "a", 10, shapes=[[1]])
    zoo.run("run")
    zoo.run("run", "--set", "shapes=[[8]]")
    assert [each["verdict"] for each in zoo.json("run", "--baseline", "previous")["comparison"]["changes"]] == ["same"]


@pytest.mark.parametrize(
    "words", [["report", "--exit-code", "--baseline", "nightly"], ["run", "--rerun-failed", "--baseline", "output"]]
)
def test_a_run_is_not_its_own_baseline(zoo, words):
    for ms in (10, 99):
        add_reporter(zoo, "a", ms)
        zoo.run("run", "--tag", "nightly")
    assert "regression" in zoo.run(*words, code=1).stdout


def test_shards_with_different_programs_at_one_path_do_not_join_after_a_rerun(zoo):
    for name in "ab":
        zoo.case(name, commands={"run": [{"command": "$(root)/sdk/bench $(home)/ms", "metrics": TIME}]})
    zoo.write("a/ms", "10")
    for number in (1, 2):
        zoo.write("sdk/bench", f"#!/bin/sh\n# release {number}\ncat $1\n").chmod(0o755)
        zoo.run("run", "--shard", f"{number}/2", "-o", f"jobs/{number}", code=number - 1)
    zoo.write("b/ms", "10")
    zoo.run("run", "--rerun-failed", "-o", "jobs/2")
    assert "it ran with another toolchain than" in zoo.run("report", "jobs", "--exit-code", code=1).stdout


def test_shards_whose_settings_differ_in_a_hidden_part_of_a_url_do_not_join(zoo):
    for name in "ab":
        add_reporter(zoo, name, 10, source="")
    for number in (1, 2):
        zoo.run(
            "run", "--shard", f"{number}/2", "-o", f"jobs/{number}", "--set", f"source=http://localhost/?v={number}"
        )
    assert "another URL" in zoo.error("report", "jobs", "--exit-code", code=1)


def test_a_case_that_the_other_outdir_lacks_fails_without_a_traceback(zoo):
    for name in "ab":
        run = [{"command": "cat model", "metrics": TIME}]
        zoo.case(name, processes=2, commands={"build": [{"command": "echo 10 >model"}], "run": run})
    zoo.run("build", "a", "-o", "old")
    assert "Traceback" not in zoo.error("run", "--against", "old", code=1)
