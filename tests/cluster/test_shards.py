import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from timings import add_reporter
from tpu_bench.tree.sharding import split

names = st.text("abcdef", min_size=1, max_size=3)


@given(st.sets(names), st.dictionaries(names, st.floats(0, 100)), st.integers(1, 6), st.randoms())
def test_shards_are_disjoint_cover_all_ignore_order_and_are_even(cases, seconds, parts, random):
    seconds = {name: seconds.get(name, 1) for name in cases}
    shards = split(cases, seconds, parts)
    assert sorted(name for shard in shards for name in shard) == sorted(cases)
    assert split(random.sample(sorted(cases), len(cases)), seconds, parts) == shards
    loads = [sum(map(seconds.get, shard)) for shard in shards]
    assert max(loads) - min(loads) <= max(seconds.values(), default=0) + 1e-6
    sizes = list(map(len, split(cases, {}, parts)))
    assert max(sizes) - min(sizes) <= 1


def run_shards(zoo, night, *flags, numbers=(1, 2), code=0):
    for number in numbers:
        zoo.run("run", "--full", "--shard", f"{number}/2", "-o", f"{night}/job{number}/output", *flags, code=code)


@pytest.mark.thorough
def test_shards_read_as_one_run_and_a_missing_one_fails(zoo):
    for name in "abc":
        add_reporter(zoo, name, 10)
    run_shards(zoo, "old")
    zoo.write("b/FP32.txt", "20\n")
    run_shards(zoo, "new")
    one, two = "new/job1/output", "new/job2/output"
    for new in ([one, two], ["new"]):
        changes = zoo.json("compare", "old", *new, code=1)["changes"]
        assert [(each["row"][0], each["verdict"]) for each in changes] == [
            ("b", "regression"),
            *zip("ac", ["same"] * 2, strict=True),
        ]
    assert "Nothing is wrong. 3 results" in zoo.run("report", one, two).stdout

    assert "shard 2/2 of `run`" in zoo.run("compare", "old", one, code=1).stdout
    assert "shard 2/2 of `run`" in zoo.run("compare", "old/job1/output", "old", code=1).stdout
    zoo.run("compare", "old", one, "--partial")
    assert '<error message="it is missing"' in zoo.run("report", one, "--junit").stdout
    assert "Nothing is wrong. 2 results" in zoo.run("report", one, "--partial").stdout

    # One more case moves the others, so last night's second shard does not complete tonight's first.
    add_reporter(zoo, "0", 10)
    run_shards(zoo, "new", numbers=[1])
    assert "is of another selection or split" in zoo.error("report", "new", code=0)


@pytest.mark.thorough
def test_last_nights_shard_in_the_same_outdir_does_not_fill_tonights_gap(zoo):
    for name in "ab":
        add_reporter(zoo, name, 10)
    for shard in ("1/2", "2/2", "1/2"):
        zoo.run("run", "--shard", shard)
    assert "shard 2/2" in zoo.run("compare", code=1).stdout
    zoo.run("run", "--shard", "2/2", "--baseline", "previous")
    assert [each["verdict"] for each in zoo.json("compare")["changes"]] == ["same", "same"]
    shutil.rmtree(zoo.root / "b")
    add_reporter(zoo, "c", 10)
    for shard in ("1/2", "2/2"):
        zoo.run("run", "--shard", shard)
    assert zoo.json("compare", code=1)["changes"][0]["row"] == "b FP32 cpu"


def test_durations_balance_the_shards(zoo):
    for name in "abcd":
        add_reporter(zoo, name, 10)
    run = zoo.json("run", "--tag", "base")["run"]
    steps = json.loads((file := zoo.out / "runs" / run / "steps.json").read_text())
    for span in steps["timelines"]["run"]:
        span["seconds"] = 30 if span["step"].startswith("c/") else 10
    file.write_text(json.dumps(steps))
    assert [zoo.names("--shard", f"{n}/2", "--balance-by", "base") for n in (1, 2)] == [["c"], ["a", "b", "d"]]
    assert "is another run for each shard" in zoo.error("list", "--shard", "1/2", "--balance-by", "latest")
    assert "K from 1 to N" in zoo.error("list", "--shard", "0/2")


@pytest.mark.thorough
def test_an_empty_shard_passes_and_a_groups_gate_is_judged_over_all(zoo):
    def verdict(prec):
        zoo.write("config.yaml", f"expect: [{{prec: {prec}, metric: time, at_most: 50}}]")
        for number in (1, 2, 3):
            zoo.run("run", "--shard", f"{number}/3", "-o", f"{prec}/{number}")
        return zoo.run("report", prec).stdout

    add_reporter(zoo, "a", 10)
    add_reporter(zoo, "b", 10, precs=["INT8"])
    assert "Nothing is wrong. 2 results" in verdict("INT8")
    assert "matches no row of any shard" in verdict("FP16")


@pytest.mark.thorough
def test_a_night_does_not_pass_on_what_it_lost_or_never_compared(zoo):
    def failure(night):
        return zoo.run("report", night, "--exit-code", code=1).stdout

    for name in "ab":
        add_reporter(zoo, name, 10)
    run_shards(zoo, "base")
    run_shards(zoo, "half", "--baseline", "base", numbers=[1])
    run_shards(zoo, "half", numbers=[2])
    assert "was not compared with base as the others were" in zoo.error("report", "half")
    run_shards(zoo, "stale", "--tag", "monday")
    run_shards(zoo, "stale", "--tag", "tuesday", numbers=[1])
    assert "has other tags" in failure("stale")

    # A shard that has nothing left to do, and one whose only config is broken.
    zoo.case("b", commands={"build": ["true"]})
    run_shards(zoo, "idle", "--baseline", "base", numbers=[1])
    run_shards(zoo, "idle", "--baseline", "base", numbers=[2], code=1)
    assert "1 vanished row" in failure("idle")
    zoo.write("b/config.yaml", "commands: [")
    run_shards(zoo, "idle", numbers=[1])
    run_shards(zoo, "idle", numbers=[2], code=2)
    assert "invalid YAML" in zoo.run("report", "idle", "--exit-code", code=2).stdout


@pytest.mark.thorough
def test_a_case_that_moves_to_another_shard_keeps_its_history(zoo):
    for name in "bc":
        add_reporter(zoo, name, 10)
    run_shards(zoo, "nights")
    add_reporter(zoo, "a", 10)
    zoo.write("b/FP32.txt", "99\n")
    run_shards(zoo, "nights", "--baseline", "previous")
    assert "1 regression" in zoo.run("report", "nights", "--exit-code", code=1).stdout
