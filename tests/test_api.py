import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import pytest

import toy
import tpu_bench
from support import PROJECT, Zoo
from timings import add_reporter
from tpu_bench.cli.parsers import command_parser
from tpu_bench.pipeline.options import OPTIONS_OF, Options


def test_it_gives_the_command_line_s_verdict_and_prints_nothing(zoo, capfd):
    add_reporter(zoo, "a", 10, expect={"metric": "time", "at_most": 20})
    api = tpu_bench.Zoo(zoo.root)
    first = api.run(full=True, tag="good")
    assert (first.verdict, first.exit_code, first.records[0].value("time"), bool(first)) == ("Passed", 0, 10, True)
    zoo.write("a/FP32.txt", "30")
    second = api.run("a", baseline="good", threshold="50%", report=zoo.root / "r.json")
    assert (second.verdict, second.summary, bool(second)) == ("Failed", "1 regression, 1 missed gate", False)
    assert (second.gates[0].margin, second.comparison.changes[0].change) == (-10, 2)
    assert json.loads((zoo.root / "r.json").read_text())["failed_cases"] == ["a"]
    assert api.compare(first.run, second.run).exit_code == api.compare().exit_code == 1
    assert capfd.readouterr() == ("", "")
    assert zoo.json("report")["outcomes"] == [each.to_json() for each in second.outcomes]


@pytest.mark.thorough
def test_each_stage_runs_in_a_thread_and_leaves_signals_alone(tmp_path):
    zoos = [Zoo(tmp_path / str(wrong)) for wrong in (0, 4)]
    for wrong, zoo in zip((0, 4), zoos, strict=True):
        toy.add_scored_case(zoo, wrong=wrong)

    def night(zoo):
        api = tpu_bench.Zoo(zoo.root, outdir="out")
        assert list(api.build(dry_run=True).would_run) == ["toy/cpu/graph", "toy/cpu/feed", "toy/cpu/build-FP32"]
        assert api.build().verdict == api.lmdb().verdict == "Passed"
        return api.precision(set={"harness.label_offset": 0}, target=["cpu"], jobs=1).records[0].value("top1")

    handler = signal.getsignal(signal.SIGTERM)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(night, zoos)) == [1, 0.75]
    assert signal.getsignal(signal.SIGTERM) is handler


def test_a_wrong_option_is_refused_before_anything_runs(zoo):
    add_reporter(zoo, "a", 10)
    api = tpu_bench.Zoo(zoo.root)
    with pytest.raises(TypeError, match="did you mean 'baseline'"):
        api.run(basline="good")
    with pytest.raises(TypeError, match="`build` has no option 'baseline'"):
        api.build(baseline="good")
    for options, message in (
        ({"threshold": 0.05}, "--threshold: expected a percentage"),
        ({"strict": "no"}, "--strict: expected True or False"),
        ({"baseline": "nowhere"}, "is no run, tag, folder or file"),
    ):
        with pytest.raises(tpu_bench.BenchError, match=message) as error:
            api.run(**options)
        assert error.value.exit_code == 2
    assert not zoo.out.exists()


@pytest.mark.parametrize("command", OPTIONS_OF)
def test_it_takes_just_the_flags_of_each_command(command):
    flags = {action.dest for action in command_parser(command)._actions} - {"help", "debug", "json", "old", "new"}
    assert flags == set(OPTIONS_OF[command]) <= {each.name for each in fields(Options)}


def test_the_package_loads_the_api_only_when_it_is_used():
    program = "import sys, tpu_bench; print(sorted(name for name in sys.modules if name.startswith('tpu_bench')))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "['tpu_bench']\n"


def test_the_manual_s_example_runs(zoo):
    add_reporter(zoo, "zoo/resnet50", 10)
    zoo.write("zoo/config.yaml", "default_target: cpu\n")
    example = re.search("```python\n(.*?)```", (PROJECT / "docs/api.md").read_text(), re.DOTALL)[1]
    printed = subprocess.check_output([sys.executable, "-c", example], cwd=zoo.root, text=True)
    assert printed == "Passed\nresnet50 FP32 cpu 10.0\n"
