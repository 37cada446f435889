import math
from dataclasses import replace

import pytest

import toy
from timings import accuracy, add_reporter, timing
from tpu_bench.results.group_results import cases_of
from tpu_bench.results.owed import Amount, Gate
from tpu_bench.results.record import Metric
from tpu_bench.verdict.gates import check_gates


def outcomes(record, metric, of=None, others=(), **bounds):
    amounts = {
        name: Amount(float(text.rstrip("%")) / (100 if "%" in text else 1), "%" in text)
        for name, text in bounds.items()
    }
    cases = cases_of([record, *others])
    cases[0].owed.gates.append(Gate(metric, amounts, of))
    return {each.result.outcome for each in check_gates(cases)}


@pytest.mark.parametrize(
    ("record", "metric", "bounds", "passes"),
    [
        (timing(noise=0), "time", {"at_most": "10"}, True),
        (timing(noise=0), "time", {"below": "10"}, False),
        (timing(noise=0), "time", {"reference": "9.5", "tolerance": "5%"}, False),
        (timing(noise=0), "time", {"reference": "20", "tolerance": "0.1"}, True),  # quicker is no miss
        (timing(noise=0), "throughput", {"reference": "120", "tolerance": "10"}, False),
        (timing(noise=0), "time", {"at_most": "5000%"}, False),
        (timing(noise=0), "p99", {"at_most": "1e9"}, False),  # too few rounds to have one
        (accuracy(wrong=range(30)), "top1", {"at_least": "85%"}, True),
        (accuracy(), "top1", {"at_most": "85"}, False),  # 85% was meant
        (replace(accuracy(), metrics={"x": Metric(math.nan)}), "x", {"at_most": "1"}, False),
        (replace(accuracy(), metrics={"x": Metric(math.inf)}), "x", {"at_least": "1"}, False),
    ],
)
def test_bounds(record, metric, bounds, passes):
    assert outcomes(record, metric, **bounds) == {"passed" if passes else "missed"}


def test_a_relative_gate_misses_without_its_basis():
    int8, fp32 = accuracy(wrong=range(102), prec="INT8"), accuracy(wrong=range(100))
    assert outcomes(int8, "top1", {"prec": "FP32"}, [fp32], at_least="98%") == {"passed"}
    assert outcomes(int8, "top1", {"prec": "FP32"}, [fp32], at_least="98.1%") == {"missed"}
    for others in ([], [replace(fp32, status="failed")], [replace(fp32, target="iree")], [accuracy(wrong=range(200))]):
        assert outcomes(int8, "top1", {"prec": "FP32"}, others, at_least="1%") == {"missed"}


def test_the_gates_of_the_root_a_group_and_a_case_all_hold(zoo):
    zoo.write(
        "config.yaml",
        "default_target: cpu\nexpect: [{metric: time, at_most: 15}, {metric: time, target: iree, at_most: 0}]",
    )
    zoo.write("g/config.yaml", "expect: {metric: time, prec: INT8, at_most: 50%, of: FP32}")
    add_reporter(zoo, "g/a", [20, 10], ["FP32", "INT8"], expect=[{"metric": "time", "prec": "int8", "below": 11}])
    add_reporter(zoo, "g/b", 1)
    error = zoo.error("run", code=1)
    assert "gates: 1 missed, 4 passed" in error
    assert "MISSED a FP32 cpu: time is 20 ms, and must be <= 15 ms; margin -5 ms [config.yaml:2]" in error
    assert "this gate matches no row; there is b FP32 cpu [g/config.yaml:1]" in zoo.error("run", "b", code=1)
    assert "there is no tmie" in zoo.error("run", "b", "--set", "expect={metric: tmie, below: 5}", code=1)


@pytest.mark.thorough
def test_an_accuracy_gate_waits_for_its_stage(zoo):
    gates = [{"metric": "top1", "at_least": "80%"}, {"metric": "top1", "prec": "BF16", "at_least": "99%"}]
    toy.add_scored_case(zoo, wrong=4, precisions=["FP32", "BF16"], expect=gates)
    assert zoo.json("run")["gates"] == []
    judged = [(gate["outcome"], gate["margin"]) for gate in zoo.json("precision", code=1)["gates"]]
    assert judged == [("missed", pytest.approx(-0.05)), ("not judged", None), ("not judged", None)]


def test_a_gate_that_could_not_work_is_a_config_error(zoo):
    mistakes = {
        "needs a bound": {},
        "goes with a `tolerance`": {"reference": 1},
        "is a percentage": {"at_least": 0.98, "of": "FP32"},
        "unknown target 'cdua'": {"at_most": 1, "target": "cdua"},
        "has no option 'at_mots'": {"at_mots": 1},
        "`expect.at_least` is empty": {"at_most": 1, "at_least": None},
    }
    for number, gate in enumerate(mistakes.values()):
        add_reporter(zoo, f"c{number}", 1, expect=[{"metric": "time", **gate}])
    for line, message in zip(zoo.error("check").splitlines(), mistakes, strict=True):
        assert message in line


def test_a_mistyped_gate_of_the_root_is_not_passed_over(zoo):
    zoo.write("config.yaml", "default_target: cpu\nexpect: [{metric: tiem, at_most: 5}, {metric: top1, above: 0.5}]")
    add_reporter(zoo, "a", 1)
    assert [gate["metric"] for gate in zoo.json("run", code=1)["gates"]] == ["tiem"]
