"""A rerun or a second timing that decides nothing does not turn a bad night into a pass."""

import os
import resource
import shutil
import signal

import pytest

from support import wait_for
from timings import TIME, add_reporter

pytestmark = pytest.mark.thorough
GATE = {"metric": "time", "at_most": 20}
STEADY, DOUBLED = [10, 10.1, 9.9], [20, 20.1, 19.9]


def add_series(zoo, name, values):
    """A case of three processes, each of which takes the next value. At `hold` it waits."""
    zoo.write(f"{name}/values", "".join(f"{value}\n" for value in values))
    line = "cd $(home); read ms <values; sed -i 1d values; [ $ms != hold ] || { touch held; sleep 60; }; echo $ms"
    zoo.case(name, processes=3, commands={"run": [{"command": line, "metrics": TIME}]})


def test_a_noisy_rerun_does_not_undo_a_regression(zoo):
    add_series(zoo, "a", [*STEADY, *DOUBLED * 3])
    zoo.run("run", "--tag", "good")
    zoo.run("run", "--baseline", "good", code=1)
    add_series(zoo, "a", [3, 10, 90] * 3)
    assert "before the rerun, which did not decide it" in zoo.run("run", "--rerun-failed", code=1).stdout
    add_series(zoo, "a", STEADY * 3)
    zoo.run("run", "--rerun-failed")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_rerun_on_other_hardware_does_not_undo_a_regression(zoo):
    for name in "ab":
        add_reporter(zoo, name, 10)
    zoo.run("run", "--tag", "good")
    zoo.write("a/FP32.txt", "99")
    zoo.run("run", "--baseline", "good", code=1)
    zoo.run("run", "--rerun-failed", code=1, preexec_fn=lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}))


def test_an_expected_crash_in_a_rerun_does_not_undo_a_missed_gate(zoo):
    add_reporter(zoo, "a", ["crash", 500], ["FP32", "INT8"], xfail="FP32 crashes", expect=GATE)
    zoo.run("run", code=1)
    zoo.write("a/INT8.txt", "crash")
    assert "MISSED a INT8 cpu: time is 500 ms" in zoo.error("run", "--rerun-failed", code=1)


@pytest.mark.parametrize("flags", [["--model-name", "a"], ["a"], ["--full", "--shard", "1/2"]])
def test_a_mended_config_that_a_rerun_leaves_out_stays_broken(zoo, flags):
    add_reporter(zoo, "a", "crash")
    zoo.write("b/config.yaml", "commands: [")
    zoo.run("run", code=2)
    add_reporter(zoo, "a", 10)
    add_reporter(zoo, "b", 50, expect=GATE)
    zoo.run("run", "--rerun-failed", *flags, code=2)
    assert "MISSED b" in zoo.error("run", "--rerun-failed", code=1)


def test_a_load_level_that_missed_its_gate_cannot_be_edited_away(zoo):
    def add_case(levels):
        zoo.case(
            "chat",
            plugin="dummy_plugin",
            plugin_options={"streaming": True},
            dataset={"synthetic": {"input_tokens": 8, "output_tokens": 4}},
            load_options={"concurrency": levels, "duration": 1, "max_lag": 5000},
            expect={"metric": "requests", "at_most": 1},
        )

    add_case([1, 2])
    zoo.run("run", code=1)
    add_case([1])
    assert "users=2" in zoo.error("run", "--rerun-failed", code=1)


def test_a_narrowed_resume_still_takes_the_second_timing_that_was_interrupted(zoo):
    add_series(zoo, "a", [*STEADY, 12, 20, 30, "hold", *DOUBLED * 4])
    add_reporter(zoo, "b", 10)
    zoo.run("run", "--tag", "good")
    zoo.write("b/FP32.txt", "crash")
    process = zoo.start("run", "--baseline", "good")
    wait_for((zoo.root / "a/held").exists)
    process.send_signal(signal.SIGINT)
    process.communicate()
    shutil.copytree(zoo.out / "runs", zoo.root / "copy/runs")
    zoo.write("b/FP32.txt", "10")
    zoo.run("run", "b", "-o", "copy")
    assert "other runs: a cpu" in zoo.json("report", "copy", "--exit-code", code=2)["summary"]
    assert zoo.json("run", "--rerun-failed", "b", code=1)["summary"] == "1 regression"


def test_a_crash_in_the_second_timing_fails_the_step(zoo):
    add_series(zoo, "a", [*STEADY, 15, 30, 60, "crash"])
    zoo.run("run", "--tag", "good")
    assert "when it was timed again" in zoo.error("run", "--baseline", "good", code=1)


def test_a_rerun_that_cannot_write_its_folder_leaves_the_night_whole(zoo):
    add_reporter(zoo, "a", 10)
    add_reporter(zoo, "b", "crash")
    zoo.run("run", code=1)
    zoo.write("b/FP32.txt", "10")
    zoo.run("run", "--rerun-failed", code=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    assert list(zoo.steps("run", "--rerun-failed")) == ["b/cpu/run-1"]


def test_an_expected_crash_in_a_rerun_does_not_undo_a_gate_that_had_no_value(zoo):
    add_reporter(zoo, "a", 10, xfail="flaky", expect={"metric": "power", "at_most": 1})
    zoo.run("run", code=1)
    zoo.write("a/FP32.txt", "crash")
    zoo.run("run", "--rerun-failed", code=1)


@pytest.mark.parametrize("fault", ["broken", "skipped"])
def test_a_rerun_finds_the_baseline_of_a_case_that_its_group_could_not_plan(zoo, fault):
    keys = {"name": "other", "runs_on": "iree", "requires": [{"path": "$(root)/sdk", "how": "mount it"}]}

    def add_case(ms):
        zoo.write("sdk", "")
        zoo.case("b", commands={"run": [{"command": f"echo {ms}", "metrics": TIME}]}, **keys)

    add_reporter(zoo, "a", 10)
    add_case(10)
    zoo.run("run")
    zoo.write("b/config.yaml", "commands: [") if fault == "broken" else (zoo.root / "sdk").unlink()
    for _ in range(2):
        zoo.run("run", "--baseline", "previous", "--strict", code=2 if fault == "broken" else 1)
    add_case(99)
    assert zoo.json("run", "--rerun-failed", code=1)["summary"] == "1 regression"
    zoo.run("report", "--exit-code", code=1)


@pytest.mark.parametrize("baseline", ["output", "previous"])
def test_a_shard_that_is_run_again_is_not_compared_with_its_first_attempt(zoo, baseline):
    add_reporter(zoo, "a", 10)
    zoo.run("run", "--shard", "1/1", "--group", "1")
    zoo.write("a/FP32.txt", "99")
    for _ in range(2):
        zoo.run("run", "--shard", "1/1", "--group", "2", "--baseline", baseline, code=1)


def test_a_shard_that_is_run_again_and_skips_a_case_does_not_undo_its_failure(zoo):
    add_reporter(zoo, "a", 50, expect=GATE, requires=[{"path": "$(root)/sdk", "how": "mount it"}])
    add_reporter(zoo, "b", 10)
    sdk = zoo.write("sdk", "")
    zoo.run("run", "--shard", "1/1", "--group", "1", code=1)
    sdk.unlink()
    zoo.run("run", "--shard", "1/1", "--group", "1")
    zoo.run("report", "--exit-code", code=1)
