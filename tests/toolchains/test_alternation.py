"""Each side of a timing runs on its own runtime, and a baseline's build is kept to take turns with."""

import json
import random
import shutil
from dataclasses import replace
from functools import reduce

import pytest

import toy
from environments import SLOW, bare_environment, name_toolchains, runtime_in
from support import FIXTURES
from timings import TIME, compared, timing
from tpu_bench.results.paired import is_settled, paired
from tpu_bench.results.record import Metric, Opponent, Record
from tpu_bench.results.sampling import pooled
from tpu_bench.timing import kept_builds

thorough = pytest.mark.thorough
PAUSE = SLOW.format(0.03)


@pytest.fixture
def zoo(zoo):
    toy.add_case(zoo, time_rounds=9)
    return zoo


def judged(zoo, *flags, code):
    result = zoo.json("run", *flags, code=code)
    (change,) = result["comparison"]["changes"]
    return change | {"word": result["verdict"], "warnings": " ".join(result["comparison"]["warnings"])}


def is_alternated(change):
    return change["metric"] == "p50" and "not timed in turns" not in change["warnings"]


@thorough
def test_an_outdir_runs_on_the_runtime_that_built_it(zoo, tmp_path):
    zoo.run("build", "-o", "old")
    zoo.env["PYTHONPATH"] = str(runtime_in(tmp_path / "dev", PAUSE, "9.9"))
    change = judged(zoo, "--against", "old", code=1)
    assert change["change"] > 1 and "against 9.9" in change["warnings"]


@thorough
def test_two_toolchains_each_run_on_their_own(zoo, tmp_path):
    pythons = {"old": bare_environment(tmp_path / "old"), "new": bare_environment(tmp_path / "new", PAUSE)}
    name_toolchains(zoo, **{name: {"python": python} for name, python in pythons.items()})
    change = judged(zoo, "--toolchain", "new", "--against", "old", code=1)
    assert "toolchain old against new; the toolchain's content, under the same versions" in change["warnings"]
    assert judged(zoo, "--against", "new", code=0)["verdict"] == "improvement"


@thorough
@pytest.mark.parametrize("how", ["upgraded", "deleted", "never noted"])
def test_an_outdir_whose_runtime_is_gone_is_at_best_undecided(zoo, tmp_path, how):
    zoo.env["PYTHONPATH"] = str(runtime_in(tmp_path / "dev", version="1.1"))
    zoo.run("build", "-o", "old")
    zoo.env["PYTHONPATH"] = str(runtime_in(tmp_path / ("dev" if how == "upgraded" else "new"), PAUSE, "2.2"))
    if how == "deleted":
        shutil.rmtree(tmp_path / "dev")
    if how == "never noted":
        (zoo.root / "old/toy/cpu/runtime-FP32.json").unlink()
    change = judged(zoo, "--against", "old", "--threshold", "900%", code=0)
    assert (change["word"], change["verdict"]) == ("undecided", "inconclusive")
    assert "both sides ran on tonight's onnxruntime 2.2" in change["note"]
    assert ("onnxruntime 1.1 is no longer there" in change["note"]) == (how != "never noted")


@thorough
@pytest.mark.parametrize("what", ["model", "runtime", "variable", "run_env"])
def test_a_baseline_takes_turns_with_its_kept_build_whatever_has_changed(zoo, tmp_path, what):
    pause = SLOW.format("float(__import__('os').environ.get('MY_PAUSE', 0))")
    zoo.env["PYTHONPATH"] = str(runtime_in(tmp_path / "old", pause))
    zoo.run("run", "--tag", "good")
    zoo.run("clean")
    if what == "model":
        toy.save_model(zoo.root / "toy/model.onnx", convolutions=300)
    elif what == "run_env":
        toy.add_case(zoo, time_rounds=9, run_env=["MY_PAUSE=0.03"])
    else:
        zoo.env |= (
            {"MY_PAUSE": "0.03"} if what == "variable" else {"PYTHONPATH": str(runtime_in(tmp_path / "new", PAUSE))}
        )
    change = judged(zoo, "--against", "good", code=1)
    assert is_alternated(change) and change["change"] > 1


@thorough
def test_a_change_with_nothing_changed_is_the_machines(zoo, tmp_path):
    pause = zoo.write("pause", "0")
    zoo.env["PYTHONPATH"] = str(runtime_in(tmp_path / "dev", SLOW.format(f"float(open({str(pause)!r}).read())")))
    zoo.run("run")
    pause.write_text("0.03")
    zoo.env["BUILD_OF_THE_NIGHT"] = "2"
    change = judged(zoo, "--baseline", "previous", "--strict", code=0)
    assert change["change"] > 1 and "this change is the machine's" in change["note"]


@thorough
@pytest.mark.parametrize("loss", ["its build is not kept", "its kept build is damaged", "is no longer there as it was"])
def test_a_baseline_that_cannot_run_is_said_so_and_its_timings_count(zoo, tmp_path, loss):
    zoo.env["PYTHONPATH"] = str(runtime_in(tmp_path / "old"))
    zoo.run("run")
    zoo.env["PYTHONPATH"] = str(runtime_in(tmp_path / ("old" if "longer" in loss else "new"), PAUSE))
    if "not kept" in loss:
        zoo.run("clean", "--kept-builds")
    for file in zoo.out.glob("kept-builds/files/*") if "damaged" in loss else ():
        file.unlink()
        file.write_text("damaged")
    change = judged(zoo, "--baseline", "previous", code=1)
    assert change["metric"] == "time" and loss in change["warnings"]


@thorough
def test_builds_are_kept_once_and_only_while_a_baseline_may_ask_for_them(zoo):
    def night(gain, *flags):
        toy.save_model(zoo.root / "toy/model.onnx", gain=gain)
        zoo.run("run", "--threshold", "9999%", *flags)
        return len(list(zoo.out.glob("kept-builds/files/*")))

    assert [night(1, "--baseline", "accepted"), night(1), night(2, "--tag", "release")] == [1, 1, 2]
    assert [night(gain) for gain in (3, 4, 5, 6)] == [3, 4, 5, 5]
    assert "for baselines to take turns with" in zoo.run("clean", "--history", 0).stderr
    assert len(list(zoo.out.glob("kept-builds/files/*"))) == 2


def test_a_kept_build_of_format_1_is_restored(tmp_path):
    (name,) = (FIXTURES / "kept-builds-v1").glob("*.json")
    build = kept_builds.restore(name.parent, name.stem, tmp_path)
    assert (tmp_path / build.session["artifact"]).stat().st_size
    assert json.loads(name.read_text())["runtime"]["tools"] == build.runtime["tools"]


def in_turns(old, ms, ratios, system="s", **fields):
    row = timing(ms=ms, seed=1, **fields)
    turns = {"against": ratios, "against_values": {"time": ms / ratios[0]}, "opponent": Opponent(old.build["id"])}
    return replace(row, build={"id": "b", "system": system}, **turns)


def test_an_alternation_decides_but_a_new_driver_is_held_to_the_baselines_own_timings_too():
    old = replace(timing(), build={"id": "a", "system": "s"})
    ratios = [1.0, 1.002, 0.999, 1.001]
    assert compared(old, in_turns(old, 20, ratios)).word == "Passed"
    assert compared(old, in_turns(old, 20, ratios, machine={"processor": "Q"})).word == "Passed"
    assert compared(old, in_turns(old, 10, [2 * x for x in ratios])).word == "Failed"
    assert compared(old, in_turns(old, 20, ratios, system="t")).word == "Failed"
    assert compared(replace(old, build={"id": "c"}), in_turns(old, 20, ratios)).word == "Failed"


@pytest.mark.parametrize("change", [{"system": "Linux 2"}, {"cores": "4"}])
def test_the_same_build_on_another_kernel_or_machine_is_no_pass(change):
    machine = {"processor": "P", "cores": "2", "system": "Linux 1"}
    old, new = timing(machine=machine), timing(ms=20, machine=machine | change)
    assert compared(replace(old, build={"id": "a"}), replace(new, build={"id": "a"})).word != "Passed"


def test_stopping_early_keeps_the_error_rates():
    def outcome(ratio):
        ratios = []
        while len(ratios) < 50 and not is_settled(ratios, 0.05, 1):
            ratios.append(ratio * dice.lognormvariate(0, 0.06))
        found = paired(ratios, may_stop_early=True)
        return "worse" if found.change > 0.05 and found.p <= 0.01 else "same" if found.interval[1] <= 0.05 else ""

    dice = random.Random(0)
    assert [outcome(1) for _ in range(400)].count("worse") <= 4
    assert [outcome(1.0501) for _ in range(400)].count("same") <= 10


@pytest.mark.parametrize(
    ("later", "verdict"), [([20, 20], "regression"), ([11, 9], "same"), ([20, 9, 30, 8, 15], "inconclusive")]
)
def test_a_command_that_looks_worse_is_repeated_and_tested(zoo, later, verdict):
    queue = zoo.write("queue", "\n".join(map(str, [10, *later, "end"])))
    zoo.case("c", commands={"run": [{"command": f"head -n1 {queue}; sed -i 1d {queue}", "metrics": TIME}]})
    zoo.run("run", "c")
    assert judged(zoo, "c", "--baseline", "previous", code=int(verdict == "regression"))["verdict"] == verdict
    assert queue.read_text() == "end"


def test_a_manifold_slowdown_is_a_regression_however_its_runs_differ():
    new = pooled([timing(ms=ms, processes=1, noise=0) for ms in (100, 160, 110, 190, 120)])
    assert compared(timing(processes=1), new).word == "Failed"


def test_each_run_of_a_row_counts_alike_however_it_is_pooled():
    first, *rest = (
        Record("load", "m", "m", "cpu", "-", metrics={"success_rate": Metric(x)}) for x in (0.5, 1, 1, 1, 1)
    )
    assert reduce(lambda a, b: pooled([a, b]), rest, first).value("success_rate") == pytest.approx(0.9)


@thorough
@pytest.mark.parametrize(("below", "code"), [(99, 0), (10.9, 1)])
def test_a_repeat_keeps_the_costs_and_averages_no_missed_gate_away(zoo, below, code):
    queue = zoo.write("queue", "10\n11\n9\n")
    run = [{"command": f"head -n1 {queue}; sed -i 1d {queue}", "metrics": TIME}]
    gates = [{"metric": "build_time", "below": 600}, {"metric": "time", "below": below}]
    zoo.case("c", watch_files=False, expect=gates, commands={"build": ["true"], "run": run})
    zoo.run("run", "c")
    zoo.run("run", "c", "--baseline", "previous", code=code)


@thorough
@pytest.mark.parametrize("what", ["a file of its inputs", "a variable", "an added module"])
def test_any_change_of_a_toolchain_counts(zoo, tmp_path, what):
    tuning = zoo.write(".sdk/pause", "0")
    pause = f"float(open({str(tuning)!r}).read()) + float(__import__('os').environ['KERNELS_PATH']) + _plugin"
    plugin = "\ntry:\n    from my_plugin import _plugin\nexcept ImportError:\n    _plugin = 0\n"
    python = bare_environment(tmp_path / "env", plugin + SLOW.format(pause))
    name_toolchains(zoo, mine={"python": python, "inputs": [".sdk"], "env": ["KERNELS_PATH=$(env:PAUSE)"]})
    zoo.env["PAUSE"] = "0"
    zoo.run("run", "--toolchain", "mine")
    if what == "a variable":
        zoo.env["PAUSE"] = "0.03"
    elif what == "an added module":
        next(tmp_path.glob("env/lib/*/site-packages")).joinpath("my_plugin.py").write_text("_plugin = 0.03")
    else:
        tuning.write_text("0.03")
    change = judged(zoo, "--toolchain", "mine", "--baseline", "previous", code=1)
    assert ("not timed in turns" in change["warnings"]) == (what != "a variable")


def test_an_alternation_on_made_up_inputs_says_nothing_of_the_samples():
    old = replace(timing(fed="samples: a.npz of set #0123abcd"), build={"id": "a", "system": "s"})
    ratios = [1.0, 1.002, 0.999, 1.001]
    assert compared(old, in_turns(old, 1, ratios, fed="samples: b.npz of set #4567abcd")).word == "Passed"
    assert compared(old, in_turns(old, 1, ratios, fed="made up: length = 1")).word == "Undecided"
