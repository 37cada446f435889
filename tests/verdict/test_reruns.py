"""Nights that end early, and `--rerun-failed`."""

import json
import resource
import shutil
import signal

import pytest

from support import wait_for
from timings import TIME, add_reporter

GATE = {"metric": "time", "at_most": 20}


def add_waiter(zoo):
    """A case that comes last, and waits for as long as there is a file `hold`."""
    line = "touch $(root)/waiting; while [ -e $(root)/hold ]; do sleep .02; done; echo 10"
    zoo.case("z", commands={"run": [{"command": line, "metrics": TIME}]})


def interrupt(zoo, number, *words):
    hold = zoo.write("hold", "")
    (zoo.root / "waiting").unlink(missing_ok=True)
    process = zoo.start(*words)
    wait_for((zoo.root / "waiting").exists)
    process.send_signal(number)
    process.communicate()
    hold.unlink()


@pytest.mark.parametrize(("ms", "stopped", "resumed"), [(10, 2, 0), (50, 1, 1)])
def test_a_killed_night_keeps_what_it_measured_and_is_judged_whole(zoo, ms, stopped, resumed):
    add_reporter(zoo, "a", 10, expect=GATE)
    add_waiter(zoo)
    zoo.run("run", "--tag", "good", "--report", "r.json")
    zoo.write("a/FP32.txt", str(ms))
    interrupt(zoo, signal.SIGKILL, "run", "--baseline", "good", "--report", "r.json")
    report = zoo.json("report", "--exit-code", code=stopped)
    assert [row["status"] for row in report["records"]] == ["ok", "skipped"]
    assert "1 unfinished case, 1 interrupted run" in report["summary"] and not (zoo.root / "r.json").exists()
    zoo.run("compare", "good", "latest", code=stopped)
    assert zoo.json("run", "--rerun-failed", code=resumed)["comparison"]["old"] == "good"
    zoo.run("report", "--exit-code", code=resumed)


@pytest.mark.thorough
def test_a_disk_that_fills_up_leaves_an_unfinished_run_with_the_rows_so_far(zoo):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    metrics = {"time": {"regex": "(.+)", "unit": "ms", "take": "mean"}}
    for name in "abc":
        zoo.case(name, commands={"run": [{"command": "seq 1000 1600", "metrics": metrics}]})
    assert "records.jsonl: File too large" in zoo.error("run", code=1, preexec_fn=limit)
    assert [row["status"] for row in zoo.json("report", "--exit-code", code=2)["records"]] == [
        "ok",
        "skipped",
        "skipped",
    ]
    assert zoo.ran("run", "--rerun-failed") == ["run-1"] * 2
    zoo.run("report", "--exit-code")


def test_a_rerun_takes_over_the_options_of_its_group(zoo):
    run = [{"command": "test -e $(root)/mended && echo $(ms)", "metrics": TIME}]
    zoo.case("a", ms=1, commands={"run": run})
    zoo.run("run", "-t", "iree", "--set", "ms=7", "--tag", "night", code=1)
    for flags in (["--set", "ms=8"], ["-t", "cpu"], ["--estimate"]):
        assert f"cannot change its {flags[0].replace('-t', '--target')}" in zoo.error("run", "--rerun-failed", *flags)
    zoo.write("mended", "")
    zoo.run("run", "--rerun-failed")
    assert [(row["target"], row["time(ms)"]) for row in zoo.table()] == [("iree", "7.000")]
    assert [run["tags"] for run in zoo.json("history")] == [["night"]] * 2


def test_a_rerun_cannot_loosen_the_comparison_or_lose_its_baseline(zoo):
    add_reporter(zoo, "a", 10)
    zoo.run("run", "-o", "old")
    zoo.write("a/FP32.txt", "11")
    zoo.run("run", "--baseline", "old", code=1)
    shutil.rmtree(zoo.root / "old")
    for flags in (["--threshold", "50%"], ["--baseline", "previous"]):
        assert f"cannot change its {flags[0]}" in zoo.error("run", "--rerun-failed", *flags)
    assert "regression" in zoo.run("run", "--rerun-failed", code=1).stdout


def test_a_secret_in_set_is_not_kept_and_has_to_be_given_again(zoo):
    line = 'test "$(api_key)" = "it\'s-hunter2222" && cat $(home)/ms'
    zoo.case("a", api_key="", commands={"run": [{"command": line, "metrics": TIME}]})
    zoo.run("run", "--set", "api_key=it's-hunter2222", code=1)
    assert not [file for file in zoo.out.glob("runs/*/*") if "hunter2222" in file.read_text()]
    zoo.write("a/ms", "1")
    assert "`--set api_key` holds a secret" in zoo.error("run", "--rerun-failed")
    zoo.run("run", "--rerun-failed", "--set", "api_key=it's-hunter2222")


def test_what_failed_and_was_then_removed_still_fails_its_group(zoo):
    add_reporter(zoo, "a", [10, "crash"], ["FP32", "INT8"])
    add_reporter(zoo, "b", "crash")
    zoo.run("run", code=1)
    add_reporter(zoo, "a", 10)
    shutil.rmtree(zoo.root / "b")
    error = zoo.error("run", "--rerun-failed", code=1)
    assert "FAILED b/cpu/run-1" in error and "cannot measure this row any more" in error


def test_a_vanished_case_that_comes_back_is_measured_by_the_rerun(zoo):
    for name in "ab":
        add_reporter(zoo, name, 10)
    zoo.run("run", "--tag", "good")
    shutil.rmtree(zoo.root / "b")
    zoo.run("run", "--baseline", "good", "--report", "r.json", code=1)
    assert json.loads((zoo.root / "r.json").read_text()) == {"succ_cases": ["a"], "failed_cases": ["b"]}
    zoo.run("run", "--rerun-failed", code=1)
    add_reporter(zoo, "b", 10)
    assert list(zoo.steps("run", "--rerun-failed")) == ["b/cpu/run-1"]


def test_an_expected_failure_does_not_stop_exit_on_error(zoo):
    add_reporter(zoo, "a", "crash", xfail="no kernel")
    add_reporter(zoo, "b", 10)
    assert zoo.json("run", "--exit-on-error")["verdict"] == "passed"


@pytest.mark.thorough
@pytest.mark.parametrize(
    "damage",
    [
        lambda run: (run / "records.jsonl").write_text(""),
        lambda run: (run / "owed.json").unlink(),
        lambda run: (run / "run.json").write_text("{"),
        lambda run: [file.unlink() for file in run.iterdir()],
    ],
)
def test_a_damaged_newest_run_is_no_pass_and_no_older_one_stands_in(zoo, damage):
    add_reporter(zoo, "a", 10)
    zoo.run("run")
    damage(zoo.out / "runs" / zoo.json("run")["run"])
    assert zoo.json("report", "--exit-code", code=2)["summary"].startswith("1 damaged run. 0 results")
    zoo.run("report", "output", "--exit-code", code=2)
    zoo.run("compare", code=2)
    assert "start a new run" in zoo.error("run", "--rerun-failed")
    assert "the run is skipped" in zoo.run("run", "--baseline", "previous").stderr
    zoo.run("report", "--exit-code")


def test_a_clock_that_was_ahead_changes_no_order(zoo):
    add_reporter(zoo, "a", 10, expect=GATE)
    zoo.write(".clock/sitecustomize.py", "import time\nreal = time.time\ntime.time = lambda: real() + 1e9\n")
    zoo.env["PYTHONPATH"] = str(zoo.root / ".clock")
    zoo.run("run")
    del zoo.env["PYTHONPATH"]
    zoo.write("a/FP32.txt", "50")
    newest = zoo.json("run", code=1)["run"]
    zoo.run("clean", "--history", 1)
    assert [run["id"] for run in zoo.json("history")] == [newest]


def test_a_rerun_that_has_to_skip_a_case_does_not_undo_its_failure(zoo):
    add_reporter(zoo, "a", 50, expect=GATE, requires=[{"path": "$(root)/sdk", "how": "mount it"}])
    sdk = zoo.write("sdk", "")
    zoo.run("run", code=1)
    sdk.unlink()
    assert "MISSED a FP32 cpu" in zoo.error("run", "--rerun-failed", code=1)
