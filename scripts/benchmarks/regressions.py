"""How often `run --baseline` cries wolf, and how often it catches a real slowdown: regressions.py [--trials N]

Every trial is a fresh build and a fresh invocation of the real command line, so no timing serves two. The model is a
chain of convolutions. With 20 layers it is a rebuild of the baseline's work, and with 22 it does 10% more.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.stats import binomtest

from common import TPU_BENCH, announce
from tpu_bench.pipeline.passes import MOST_PASSES
from tpu_bench.results.paired import ALPHA, paired

USUAL, SLOW, ROWS = 20, 22, 100
# These rows are skipped, but the timed one goes on until it is as sure as it must be among so many.
FILLER = f"""
shapes: {[[size] for size in range(1, ROWS)]}
requires: [{{variable: never, how: leave it}}]
commands: {{run: [{{command: "true", metrics: {{time: {{wall_time: true}}}}}}]}}
"""


def save_chain(path: Path, layers: int, size: int, seed: int) -> None:
    kernel = numpy_helper.from_array(np.random.default_rng(seed).standard_normal((32, 32, 3, 3), "f4") / 12, "kernel")
    nodes = []
    for layer in range(layers):
        nodes += [helper.make_node("Conv", [f"x{layer}", "kernel"], [f"y{layer}"], pads=[1] * 4)]
        nodes += [helper.make_node("Relu", [f"y{layer}"], [f"x{layer + 1}"])]
    ends = [[helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [1, 32, size, size])] for n in (0, layers)]
    graph = helper.make_graph(nodes, "chain", *ends, [kernel])
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def trial(zoo: Path, layers: int, size: int, seed: int, among_many: bool) -> tuple[str, float]:
    """Return the row's verdict, and the seconds that `run` took once the model was built."""
    save_chain(zoo / "chain/model.onnx", layers, size, seed)
    subprocess.run([TPU_BENCH, "build", "chain"], cwd=zoo, capture_output=True, check=True)
    started, ratios, errors = time.monotonic(), [], []
    command = [TPU_BENCH, "run", "--full" if among_many else "chain", "--baseline=good", "--json"]
    for _ in range(1 + MOST_PASSES):
        result = json.loads(subprocess.run(command, cwd=zoo, capture_output=True).stdout)
        (change,) = result["comparison"]["changes"]
        verdict = change["verdict"]
        (row,) = (row for row in result["records"] if row["name"] == "chain")
        ratios, errors = ratios + row["against"], errors + row["against_errors"]
        # Holm's worst case: all the other rows are timed too, and none is slower. The row would be timed again.
        if not (among_many and verdict == "regression" and paired(ratios, True, errors).p > ALPHA / ROWS):
            break
        verdict = "inconclusive"
    seconds = time.monotonic() - started
    amounts = f"{change['change']:+.1%} of {change['old']:.3g} ms, {len(ratios)} pairs, {seconds:.1f} s"
    print(f"  {layers} layers: {verdict}, {amounts}", flush=True)
    return verdict, seconds


def rate(count: int, total: int) -> str:
    low, high = binomtest(count, total).proportion_ci()
    return f"{count} of {total} (95% interval {low:.1%} to {high:.1%})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100, help="of each of the three kinds, about 15 s each")
    parser.add_argument("--size", type=int, default=99, help="of the image; at 99 the work is ResNet-18's, 3.6 GOP")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="begin no further round after so long")
    args = parser.parse_args()
    announce(["regressions"])
    kinds = {"the same work": (USUAL, False), "10% more": (SLOW, False), "10% more, among 100": (SLOW, True)}
    found: dict[str, list[tuple[str, float]]] = {name: [] for name in kinds}
    with tempfile.TemporaryDirectory() as scratch:
        zoo, deadline = Path(scratch), time.monotonic() + 60 * args.minutes
        for name, text in {".": "default_target: cpu", "chain": "onnx: model.onnx", "filler": FILLER}.items():
            (zoo / name).mkdir(exist_ok=True)
            (zoo / name / "config.yaml").write_text(text)
        save_chain(zoo / "chain/model.onnx", USUAL, args.size, 0)
        subprocess.run([TPU_BENCH, "run", "chain", "--tag=good"], cwd=zoo, capture_output=True, check=True)
        for seed in (each for each in range(1, args.trials + 1) if time.monotonic() < deadline):
            for name, (layers, among_many) in kinds.items():
                found[name].append(trial(zoo, layers, args.size, seed, among_many))
    for name, trials in found.items():
        counts, seconds = Counter(verdict for verdict, _ in trials), [each for _, each in trials]
        print(f"{name}: regression {rate(counts['regression'], len(trials))}")
        print(f"  decided {rate(len(trials) - counts['inconclusive'], len(trials))}")
        quick = sum(each < 20 for each in seconds)
        print(f"  median {statistics.median(seconds):.1f} s, most {max(seconds):.1f} s, {quick} under 20 s")
