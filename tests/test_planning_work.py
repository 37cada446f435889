"""Planning does work in proportion to a case's size. Work is counted in lines of Python and in listed needs."""

import sys

import pytest

from tpu_bench.cli.main import main
from tpu_bench.plan import Plan


def timed(count):
    return [{"name": f"t{n}", "command": "true", "metrics": {"time": {"wall_time": True}}} for n in range(count)]


def deploy(name):
    return f"model_deploy.py --mlir m.mlir --quantize F32 --chip bm1684x --model ../{name}.bmodel"


CASES = {
    "a chain": lambda count: {"commands": {"build": [f"echo {n}" for n in range(count)], "run": timed(count)}},
    "side by side": lambda count: {
        "commands": {"build": [{"command": "true", "needs": []} for _ in range(count)], "run": timed(count)}
    },
    "deploys": lambda count: {"deploy": [deploy(n) for n in range(count)]},
    "deploys of one file": lambda count: {"deploy": [deploy("same")] * count},
}


@pytest.mark.parametrize("name", CASES)
def test_four_times_the_commands_take_four_times_the_work(zoo, monkeypatch, name):
    counts, add = {}, Plan.add

    def count_needs(*args, **fields):
        step = add(*args, **fields)
        counts["needs"] += len(step.needs) + len(step.after)
        return step

    def count_line(*_):
        counts["lines"] += 1
        return count_line

    def work(count):
        zoo.case("m", **CASES[name](count))
        counts.update(lines=0, needs=0)
        sys.settrace(count_line)
        try:
            assert main(["check", "--root", str(zoo.root)]) == 0
        finally:
            sys.settrace(None)
        return dict(counts)

    monkeypatch.setattr(Plan, "add", count_needs)
    work(1)  # the imports
    small, large = work(100), work(400)
    assert large["lines"] < 4.1 * small["lines"] and large["needs"] <= 4.1 * small["needs"]
