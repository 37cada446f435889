"""One Hub model on eager PyTorch, here and in optimum-benchmark: optimum_peer.py PROGRAM

Run it where the `torch` extra is installed. PROGRAM is optimum-benchmark's, in an environment of its own with the same
PyTorch. Both sides keep their defaults, and have the model downloaded before any time is taken.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import tempfile
from pathlib import Path

from common import TPU_BENCH, announce, compare, output_of, run

MODEL = "microsoft/resnet-50"
THEIR_CONFIG = f"""\
defaults: [benchmark, backend: pytorch, scenario: inference, launcher: process, _self_]
name: peer
backend:
  model: {MODEL}
  device: cpu
scenario:
  input_shapes: {{batch_size: 1, height: 224, width: 224}}
"""


def ours(folder: Path) -> tuple[float, float]:
    """Return the seconds from an empty folder to the result, and its mean latency in milliseconds."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    seconds = run(TPU_BENCH, "init", "--hub", MODEL, "--name=m", cwd=folder).seconds
    seconds += run(TPU_BENCH, "run", "m", "--target=torch", cwd=folder).seconds
    (row,) = json.loads(output_of(TPU_BENCH, "report", "--json", cwd=folder))["records"]
    return seconds, row["metrics"]["time"]["value"]


def theirs(program: Path, folder: Path) -> tuple[float, float]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "peer.yaml").write_text(THEIR_CONFIG)
    seconds = run(program, "--config-dir", folder, "--config-name", "peer", cwd=folder).seconds
    report = json.loads(next(folder.rglob("benchmark_report.json")).read_text())
    return seconds, 1000 * report["forward"]["latency"]["mean"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=lambda path: Path(path).absolute())
    parser.add_argument("--pairs", type=int, default=3)
    args = parser.parse_args()
    announce([MODEL])
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        here, there = Path(scratch, "ours"), Path(scratch, "theirs")
        ours(here), theirs(args.program, there)
        taken: dict[str, list[tuple[float, float]]] = {"ours": [], "theirs": []}

        def latency(side: str) -> float:
            taken[side].append(ours(here) if side == "ours" else theirs(args.program, there))
            return taken[side][-1][1]

        compare("latency, to theirs", lambda: latency("ours"), lambda: latency("theirs"), args.pairs, "ms")
        a, b = (statistics.median(seconds for seconds, _ in side) for side in taken.values())
        print(f"time to the first result, to theirs: {a / b:.2f}x ({a:.0f} against {b:.0f} s)")
        lines = (here / "m/config.yaml").read_text().count("\n"), THEIR_CONFIG.count("\n")
        print("lines of config: {} that `init` wrote, against {} by hand".format(*lines))
