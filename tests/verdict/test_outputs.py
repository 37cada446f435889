"""What is said of a whole outdir, and of what was not judged."""

import json
from xml.etree import ElementTree

import pytest

import toy
from timings import add_reporter

GATE = {"metric": "time", "at_most": 20}


@pytest.mark.thorough
@pytest.mark.parametrize("later", [["b"], ["-t", "iree", "b"]], ids=["another case", "another target"])
def test_a_later_run_does_not_hide_a_failure(zoo, later):
    add_reporter(zoo, "a", 50, expect=GATE)
    add_reporter(zoo, "b", 10)
    zoo.run("run", code=1)
    zoo.run("run", *later)
    text = zoo.run("report", "--exit-code", code=1).stdout
    assert "Failing or unfinished in other runs: a cpu" in text and "time is 50 ms" in text
    assert "other runs: a cpu" in zoo.json("report", "latest", "--exit-code")["summary"]
    assert "keeping" in zoo.run("clean", "--history", 1).stderr
    zoo.write("a/FP32.txt", "10")
    zoo.run("run", "a")
    assert "Nothing is wrong" in zoo.run("report", "--exit-code").stdout


def test_what_is_undecided_exits_0_and_every_output_says_so(zoo):
    add_reporter(zoo, "a", 10)
    add_reporter(zoo, "b", 10, expect=GATE, requires=[{"program": "not-here", "how": "install it"}])
    add_reporter(zoo, "c", 10, expect=GATE, time=False)
    result = zoo.run("run", "--json", "--tag", "t")
    assert "verdict: Undecided (2 skipped cases, 2 unjudged gates)" in result.stderr
    assert [case["verdict"] for case in json.loads(result.stdout)["cases"]] == ["passed", "undecided", "undecided"]
    assert zoo.json("compare", "t", "t")["verdict"] == "undecided"
    zoo.run("report", "--exit-code", "--markdown", "r.md", "--html", "r.html", "--junit", "r.xml")
    for name in ("r.md", "r.html", "r.xml"):
        text = (zoo.root / name).read_text()
        assert all(words in text for words in ("Undecided", "not-here is not on PATH", "with nothing to time")), name
    root = ElementTree.parse(zoo.root / "r.xml").getroot()
    assert (root.get("failures"), root.get("errors")) == ("0", "0")
    zoo.run("report", "--exit-code", "--strict", code=1)


def test_compare_fails_on_a_new_side_that_has_failed(zoo):
    add_reporter(zoo, "a", 10)
    zoo.run("run")
    add_reporter(zoo, "b", "crash")
    zoo.run("run", code=1)
    assert "FAILED b/cpu/run-1" in zoo.error("compare", code=1)


@pytest.mark.thorough
def test_clean_deletes_only_runs_that_hold_nothing_but_its_models(zoo):
    for name in "ab":
        add_reporter(zoo, name, 10)
    both, _, of_b, of_a = (zoo.json("run", words)["run"] for words in ("--full", "a", "b", "a"))
    zoo.run("clean", "a", "--history", 1)
    assert [run["id"] for run in zoo.json("history")] == [both, of_b, of_a]


def test_assert_and_parity_say_when_they_could_not_decide(zoo):
    zoo.write("m.jsonl", '{"step": 1, "learning/loss": 1}\n')
    assert "verdict: Undecided (there is only 1 value" in zoo.run("assert", "final_loss", "m.jsonl", 2).stderr
    assert zoo.run("assert", "final_loss", "m.jsonl", 2, 1).stderr == "verdict: Passed\n"
    for name in ("alone.log", "0.log"):
        zoo.write(f"logs/{name}", "Epoch: 0, Step: 1, Loss: 0.5\n")
    words = ("parity", "logs", "--standalone-log", "alone.log", "--trainer-logs", "{N}.log")
    assert [zoo.json(*words, *flags)["verdict"] for flags in ([], ["--atol", 1])] == ["undecided", "passed"]


def run_shard(zoo, number, *flags):
    zoo.run("run", "--shard", f"{number}/2", "-o", f"jobs/{number}", *flags)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("first", "second", "why"),
    [(["--set", "retries=1"], [], "has other settings"), (["--group", "7"], ["--group", "8"], "is of another --group")],
)
def test_shards_of_different_jobs_do_not_join(zoo, first, second, why):
    for name in "ab":
        add_reporter(zoo, name, 10)
    run_shard(zoo, 1, *first)
    run_shard(zoo, 2, *second)
    assert why in zoo.error("report", "jobs", "--exit-code", code=1)
    run_shard(zoo, 2, *first)
    zoo.run("report", "jobs", "--exit-code")


def test_shards_with_different_programs_do_not_join(zoo):
    for name in "ab":
        zoo.case(name, commands={"run": [{"command": "vendor-bench", "metrics": {"time": {"wall_time": True}}}]})
    for number in (1, 2):
        zoo.program("vendor-bench", f"#!/bin/sh\n# release {number}\n")
        run_shard(zoo, number)
    assert "it ran with another toolchain than" in zoo.run("report", "jobs", "--exit-code", code=1).stdout


@pytest.mark.thorough
def test_a_rerun_with_another_runtime_leaves_the_earlier_rows_stale(zoo):
    toy.add_case(zoo, "a")
    toy.add_case(zoo, "b", expect={"metric": "time", "at_most": 0})
    zoo.run("run", code=1)
    toy.add_case(zoo, "b")
    zoo.write(".upgrade/sitecustomize.py", "import tpu_bench, onnxruntime\nonnxruntime.__version__ = '99'\n")
    zoo.env["PYTHONPATH"] = str(zoo.root / ".upgrade")
    assert "FAILED a cpu: it ran with another toolchain" in zoo.error("run", "--rerun-failed", code=1)
    zoo.run("run", "--rerun-failed")
    assert [row["version"] for row in zoo.table()] == ["99", "99"]


@pytest.mark.thorough
def test_runs_of_one_tag_that_set_other_shapes_all_count(zoo):
    add_reporter(zoo, "a", 10, expect=GATE)
    for tag, first in (("old", 10), ("new", 50)):
        for size, ms in ((1, first), (8, 10)):
            zoo.write("a/FP32.txt", str(ms))
            zoo.run("run", "--tag", tag, "--set", f"shapes=[[{size}]]", code=int(ms > 20))
    report = zoo.json("report", "new", "--baseline", "old", "--exit-code", code=1)
    assert report["summary"].startswith("1 regression, 1 missed gate. 2 res")
    assert [each["verdict"] for each in zoo.json("compare", "old", "new", code=1)["changes"]] == ["regression", "same"]
