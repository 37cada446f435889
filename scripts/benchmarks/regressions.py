"""How often a comparison cries wolf, and how often it catches a real slowdown: regressions.py [--keep DIR]

It times two chains of convolutions, of 20 and of 22 layers, again and again with the real command line. The second does
10% more work. The comparisons are then drawn from those runs, so they share runs and are not independent of each other.
"""

from __future__ import annotations

import argparse
import random
import statistics
import subprocess
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.stats import mannwhitneyu

from common import TPU_BENCH, announce
from tpu_bench.pipeline.stage import MOST_PASSES
from tpu_bench.results.outcomes import INCONCLUSIVE, REGRESSION
from tpu_bench.results.owed import Rules
from tpu_bench.results.record import Record
from tpu_bench.results.run import runs_in
from tpu_bench.results.sampling import is_enough, pooled
from tpu_bench.verdict.comparison import Comparer

LAYERS = {"usual": 20, "slow": 22}
TRIALS = 300


def save_chain(path: Path, layers: int) -> None:
    kernel = numpy_helper.from_array(np.random.default_rng(0).standard_normal((32, 32, 3, 3), "f4") / 12, "kernel")
    nodes = []
    for layer in range(layers):
        nodes += [helper.make_node("Conv", [f"x{layer}", "kernel"], [f"y{layer}"], pads=[1] * 4)]
        nodes += [helper.make_node("Relu", [f"y{layer}"], [f"x{layer + 1}"])]
    ends = [[helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [1, 32, 28, 28])] for n in (0, layers)]
    graph = helper.make_graph(nodes, "chain", *ends, [kernel])
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def measure(zoo: Path, runs: int, pairs: int) -> None:
    def tpu_bench(*words: str) -> None:
        assert subprocess.run([TPU_BENCH, *words], cwd=zoo, capture_output=True).returncode in (0, 1)

    (zoo / "chain").mkdir(parents=True)
    (zoo / "config.yaml").write_text("default_target: cpu\n")
    (zoo / "chain/config.yaml").write_text("onnx: $(root)/$(build).onnx\nbuild: usual\n")
    for build, layers in LAYERS.items():
        save_chain(zoo / f"{build}.onnx", layers)
    tpu_bench("build", "-o", "other")
    for build in list(LAYERS) * runs:
        tpu_bench("run", "-o", build, f"--set=build={build}", "--tag=apart")
    for build in LAYERS:
        tpu_bench(
            "run", "-o", build, f"--set=build={build}", "--against=other", f"--set=processes={pairs}", "--tag=paired"
        )


def kept(zoo: Path, build: str, tag: str) -> list[Record]:
    return [run.step_results()[-1].records[0] for run in runs_in(zoo / build / "runs") if tag in run.tags]


def scaled(record: Record, factor: float) -> Record:
    return replace(
        record, **{name: [value * factor for value in getattr(record, name)] for name in ("repeats", "against")}
    )


def side(records: list[Record]) -> list[Record]:
    return [replace(record, name=str(row), samples=()) for row, record in enumerate(records)]


def verdicts(rows: list[list[Record]], passes: int) -> list[str]:
    """Each row is an old timing, a new one, and the further ones that `run --baseline` may ask for."""
    old, new = side([row[0] for row in rows]), [row[1] for row in rows]
    for number in range(passes + 1):
        comparer = Comparer(Rules())
        found = comparer.compare_alternated(side(new)) if new[0].against else comparer.compare(old, side(new))
        by_row = {int(each.row.name): each.change.verdict for each in found}
        for row in (row for row in by_row if number < passes and by_row[row] in (REGRESSION, INCONCLUSIVE)):
            new[row] = pooled([replace(record, samples=()) for record in (new[row], rows[row][2 + number])])
    return [by_row[row] for row in range(len(rows))]


def by_means(old: Record, new: Record) -> bool:
    return new.value("time") / old.value("time") > 1.05


def by_asv(old: Record, new: Record) -> bool:
    """asv pools the rounds of all processes, and compares their medians."""
    a, b = (np.concatenate(record.samples) for record in (old, new))
    return np.median(b) / np.median(a) > 1.1 and mannwhitneyu(a, b).pvalue < 0.002


def rates(title: str, draw, judge, find_smallest: bool = False) -> None:
    def caught(factor: float, rows: int, trials: int) -> Counter:
        def slower() -> list[Record]:
            return (
                draw("slow")
                if factor == 0
                else [each if at == 0 else scaled(each, factor) for at, each in enumerate(draw("usual"))]
            )

        return Counter(judge([slower(), *(draw("usual") for _ in range(rows - 1))])[0] for _ in range(trials))

    parts = []
    for rows in (1, 100):
        alarms = sum(REGRESSION in judge([draw("usual") for _ in range(rows)]) for _ in range(TRIALS)) / TRIALS
        found = caught(0, rows, TRIALS)
        undecided = f" and {found['inconclusive'] / TRIALS:.1%} inconclusive" if found["inconclusive"] else ""
        parts.append(f"of {rows}: false alarms {alarms:.1%}, caught {found[REGRESSION] / TRIALS:.1%}{undecided}")
    if find_smallest:
        smallest = next((n for n in range(5, 60) if caught(1 + n / 100, 1, TRIALS)[REGRESSION] >= 0.9 * TRIALS), None)
        parts.append(f"9 in 10 caught from {smallest}% (simulated by scaling real samples)")
    print(f"{title}: {'; '.join(parts)}", flush=True)


def analyse(zoo: Path) -> None:
    dice = random.Random(0)
    apart = {build: kept(zoo, build, "apart") for build in LAYERS}
    paired = {build: kept(zoo, build, "paired")[0] for build in LAYERS}
    medians = [statistics.median(record.repeats) for record in apart["usual"]]
    print(
        f"{len(medians)} runs of each; the usual build's medians range from {min(medians):.2f} to {max(medians):.2f} ms"
    )
    print(f"the slow build takes {statistics.geometric_mean(paired['slow'].against):.3f}x as long, in alternation")

    def draw_apart(build: str) -> list[Record]:
        """Further samples are the runs that really followed."""
        runs, start = apart[build], dice.randrange(len(apart[build]))
        new = [runs[(start + later) % len(runs)] for later in range(1 + MOST_PASSES)]
        return [dice.choice([run for run in apart["usual"] if not any(run is each for each in new)]), *new]

    def draw_paired(build: str) -> list[Record]:
        record, timings = paired[build], []
        place = dice.randrange(len(record.against))
        for _ in range(1 + MOST_PASSES):
            ratios: list[float] = []
            while not is_enough(ratios, 2.5 * len(ratios), 20):  # a pair takes 2.5 s
                ratios.append(record.against[(place := place + 1) % len(record.against)])
            timings.append(replace(record, against=ratios, repeats=ratios, yardstick=(), samples=()))
        return [timings[0], *timings]

    def peer(rule):
        known = {}

        def judge(rows: list[list[Record]]) -> list[str]:
            for old, new, *_ in rows:
                if (id(old), id(new)) not in known:
                    known[id(old), id(new)] = REGRESSION if rule(old, new) else "same"
            return [known[id(old), id(new)] for old, new, *_ in rows]

        return judge

    rates("run --against", draw_paired, lambda rows: verdicts(rows, MOST_PASSES), True)
    rates("run --baseline", draw_apart, lambda rows: verdicts(rows, MOST_PASSES), True)
    rates("compare", draw_apart, lambda rows: verdicts(rows, 0), True)
    rates("5% on the means", draw_apart, peer(by_means))
    rates("asv's rule", draw_apart, peer(by_asv))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", metavar="DIR", type=Path, help="measure into this folder, or reuse the runs in it")
    parser.add_argument("--runs", type=int, default=16, help="of each build, 20 s each")
    parser.add_argument("--pairs", type=int, default=40, help="of processes in alternation, for each build")
    args = parser.parse_args()
    announce(["regressions"])
    with tempfile.TemporaryDirectory() as scratch:
        if not ((zoo := args.keep or Path(scratch)) / "config.yaml").exists():
            measure(zoo, args.runs, args.pairs)
        analyse(zoo)
