"""A harness's metric has the direction and the unit that something declares, and no others."""

import pytest

import toy
from tpu_bench.harness.declarations import as_declared
from tpu_bench.harness.returned import as_metrics
from tpu_bench.results.owed import Rules
from tpu_bench.results.record import SHARE, Metric, Record
from tpu_bench.verdict.comparison import Comparer

HARNESS = """
from tpu_perf.harness import harness
@harness("mine")
def score(tree, config, args):
    return {"fid": float(config["fid"]), "kept": 0.8}
"""


def row(name, value, **declared):
    metrics = {name: value} if isinstance(value, Metric) else as_metrics("mine", {name: value})
    return as_declared(Record("mine", "m", "m", "cpu", "FP32", metrics=metrics), {name: declared} if declared else {})


@pytest.mark.thorough
def test_a_tripled_fid_is_undecided_until_the_case_says_that_lower_is_better(zoo):
    zoo.write("harness/__init__.py", HARNESS)
    toy.add_case(zoo, harness={"type": "mine"}, fid=12, expect=[{"metric": "kept", "at_least": "75%"}])
    zoo.run("precision", "--tag", "good")
    assert [zoo.table("mine")[0][name] for name in ("fid", "kept")] == ["12.000", "80.00%"]
    tripled = ("precision", "--baseline", "good", "--set", "fid=36")
    said = (result := zoo.run(*tripled)).stdout + result.stderr
    assert "Undecided" in said and "improvement" not in said and "3600" not in said and "80.00%" not in said
    declared = "harness={type: mine, metrics: {fid: {better: lower, unit: points}}}"
    change = zoo.json(*tripled, "--set", declared, code=1)["comparison"]["changes"][0]
    assert [change[key] for key in ("verdict", "unit", "old", "new")] == ["regression", "points", 12, 36]


@pytest.mark.parametrize(
    ("old", "new", "verdict", "unit"),
    [
        (row("lpips", 0.1), row("lpips", 0.3), "inconclusive", ""),
        (row("kept", 0.8), row("kept", 0.4), "regression", ""),
        (row("lpips", 0.3), row("lpips", 0.1, better="lower"), "improvement", ""),
        (row("rmse", 0.1), row("rmse", 0.3), "regression", ""),
        (row("top1", 0.7), row("top1", 0.8), "improvement", SHARE),
        (row("top1", Metric(76.0, SHARE)), row("top1", 70.0), "regression", ""),  # as 0.1.0 stored it
        (row("kept", Metric(0.8, SHARE)), row("kept", 0.8), "same", ""),
        (row("top1", 76.0), row("top1", 76.0, unit="%"), "not comparable", SHARE),
    ],
)
def test_what_a_change_is_called(old, new, verdict, unit):
    ((change, *_),) = Comparer(Rules()).compare([old], [new])
    assert (change.verdict, change.unit) == (verdict, unit)


@pytest.mark.parametrize(("value", "unit"), [(76.0, "%"), ("76%", "%"), (0.76, "share")])
def test_a_declared_share(value, unit):
    assert row("hits", value, unit=unit).metrics["hits"] == Metric(0.76, SHARE)


def test_a_misspelt_declaration_is_named(zoo):
    assert "did you mean 'fid'" in as_declared(row("fid", 1.5), {"fids": {"better": "lower"}}).note
    toy.add_scored_case(zoo, harness={"type": "topk", "metrics": {"top1": {"beter": "lower"}}})
    assert "`harness.metrics.top1` has no option 'beter'" in zoo.error("check")
