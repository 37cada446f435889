"""The timing's overhead: our rounds against a bare ONNX Runtime loop's, in short alternating turns.

Our side is the `run` step's own code, with its pauses and its yardstick. The bare loop takes a turn between each two of
ours, in a process of its own, and is warm again before it times anything. It needs no data set.
"""

from __future__ import annotations

import argparse
import json
import math
import signal
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from common import TPU_BENCH, announce, output_of
from inference import images
from tpu_bench.models.feed import load_feed
from tpu_bench.models.runtime_process import Interpreter
from tpu_bench.results.record import STATS, Record
from tpu_bench.results.statistics import mean_interval
from tpu_bench.runtimes.rounds import Turn
from tpu_bench.system import machine
from tpu_bench.timing.sessions import start_yardstick
from tpu_bench.timing.turns import alone
from tpu_bench.timing.worker import Worker, launch

BLANK = Record(STATS, "resnet18", "resnet18", "cpu", "FP32")
MILLISECONDS = 1500  # of our rounds in each process: more turns than `run` takes, for a tighter interval
BARE_LOOP = """
import sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[2])
session = onnxruntime.InferenceSession(sys.argv[1], options)
feed = {x.name: numpy.random.default_rng(0).standard_normal(x.shape).astype("float32") for x in session.get_inputs()}
def rounds(seconds):
    taken, end = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < end:
        session.run(None, feed)
        taken.append((time.perf_counter() - started) * 1000)
    return taken
print(rounds(0.5), flush=True)
for _ in sys.stdin:
    rounds(0.03)
    print(rounds(0.04), flush=True)
"""


class BareTurns:
    """Takes the yardstick's place, and gives the bare loop a turn before each of the yardstick's."""

    def __init__(self, model: Path, threads: int, yardstick: Worker) -> None:
        command = [sys.executable, "-c", BARE_LOOP, str(model), str(threads)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.yardstick, self.rounds = yardstick, []
        self.usual = statistics.median(json.loads(self.process.stdout.readline()))
        self.process.send_signal(signal.SIGSTOP)  # or its idle threads would spin during our turns

    def take(self, turn: Turn) -> list[float]:
        self.process.send_signal(signal.SIGCONT)
        print(file=self.process.stdin, flush=True)
        self.rounds += json.loads(self.process.stdout.readline())
        self.process.send_signal(signal.SIGSTOP)
        return self.yardstick.take(turn)


def one_pair(model: Path, yardstick: Worker, threads: int) -> tuple[list[float], list[float]]:
    """Return the rounds of one fresh process of each."""
    session = {"open": "tpu_bench.runtimes.onnxruntime.session:Session", "artifact": str(model), "threads": threads}
    bare = BareTurns(model, threads, yardstick)
    try:
        worker = Worker(session, load_feed(model.with_name("graph.json")), launch(Interpreter()))
        rounds = alone(worker, bare, math.ceil(MILLISECONDS / bare.usual)).ours
        worker.finish(replace(BLANK, prec=model.stem))
        return rounds, bare.rounds
    finally:
        bare.process.kill()
        bare.process.wait()


def measure(folder: Path, size: int, prec: str, pairs: int, threads: int, data: str) -> None:
    # Made-up pixels calibrate INT8. Both sides run the same file.
    keys = f"precisions={prec}", f"shapes=[[1,3,{size},{size}]]"
    output_of(TPU_BENCH, "build", "resnet18", data, *(f"--set={key}" for key in keys), cwd=folder)
    model = folder / f"output/resnet18-1x3x{size}x{size}/cpu/{prec}.onnx"
    yardstick = start_yardstick(threads)
    taken = [one_pair(model, yardstick, threads) for _ in range(pairs)]
    yardstick.finish(BLANK, is_checked=False)
    for name, summary in (("time(ms)", statistics.fmean), ("p50", statistics.median)):
        centre, width = mean_interval([math.log(summary(ours) / summary(bare)) for ours, bare in taken])
        interval = f"95% interval {math.exp(centre - width):.3f} to {math.exp(centre + width):.3f}"
        usual = statistics.median(summary(bare) for _, bare in taken)
        title = f"{name}, {prec} at {size}x{size}, to a bare loop's {usual:.3g} ms"
        print(f"{title}: {math.exp(centre):.3f}x ({interval}; {pairs} pairs of processes)", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=30, help="pairs of processes for each model")
    parser.add_argument("--threads", type=int, default=machine.physical_cores())
    args = parser.parse_args()
    announce([f"ResNet-18 on {args.threads} threads"])
    with tempfile.TemporaryDirectory() as scratch:
        flag = images(Path(scratch) / "images", 16)
        for case in ((224, "FP32"), (224, "INT8"), (32, "FP32")):
            measure(Path(scratch), *case, args.pairs, args.threads, flag)
