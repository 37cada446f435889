"""The timing's overhead: our rounds against those of its runtime's bare loop, in short alternating turns.

Our side is the `run` step's own code, with its pauses and its yardstick. The bare loop takes a turn between each two of
ours, in a process of its own, and is warm again before it times anything. It needs no data set.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import shlex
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
# Each defines `once`, from `file`, `threads` and `noise`, as the runtime's own manual would.
ONNX_RUNTIME = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
session = onnxruntime.InferenceSession(file, options)
feed = {x.name: noise(x.shape) for x in session.get_inputs()}
once = lambda: session.run(None, feed)
"""
TORCH = """
import runpy, torch
torch.set_num_threads(threads)
module, example = runpy.run_path(file)["for_torch"]()
module, image = {}(module.eval()), torch.from_numpy(noise(example.shape))
(mode := torch.inference_mode()).__enter__()
once = lambda: module(image)
"""
BARE = {
    "torch": TORCH.format(""),
    "torch-compile": TORCH.format("torch.compile"),
    "xla": """
import runpy, jax
function, example = runpy.run_path(file)["for_jax"]()
function, image = jax.jit(function), jax.device_put(noise(example.shape))
once = lambda: function(image).block_until_ready()
""",
    "litert": """
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(file, num_threads=threads)
interpreter.allocate_tensors()
for x in interpreter.get_input_details():
    interpreter.set_tensor(x["index"], noise(x["shape"]).astype(x["dtype"]))
once = interpreter.invoke
""",
}
CONVOLUTIONS = """
def for_torch():
    import torch
    layers = [x for _ in range(8) for x in (torch.nn.Conv2d(64, 64, 3, padding=1), torch.nn.ReLU())]
    return torch.nn.Sequential(*layers), torch.zeros(1, 64, 28, 28)

def for_jax():
    import jax, numpy
    weights = numpy.random.default_rng(0).standard_normal((8, 64, 64, 3, 3)).astype("float32") / 17
    def function(image):
        for each in weights:
            image = jax.nn.relu(jax.lax.conv(image, each, (1, 1), "SAME"))
        return image
    return function, numpy.zeros((1, 64, 28, 28), "float32")
"""
BARE_LOOP = """
import sys, time, numpy
file, threads = sys.argv[1], int(sys.argv[2])
noise = lambda shape: numpy.random.default_rng(0).standard_normal(tuple(shape)).astype("float32")
exec(sys.argv[3])
once()
def rounds(seconds):
    taken, end = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < end:
        once()
        taken.append((time.perf_counter() - started) * 1000)
    return taken
print(rounds(0.5), flush=True)
for _ in sys.stdin:
    rounds(0.03)
    print(rounds(0.04), flush=True)
"""


class BareTurns:
    """Takes the yardstick's place, and gives the bare loop a turn before each of the yardstick's."""

    def __init__(self, model: Path, code: str, threads: int, yardstick: Worker) -> None:
        command = [sys.executable, "-c", BARE_LOOP, str(model), str(threads), code]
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


def one_pair(step: dict, file: Path, code: str, yardstick: Worker, threads: int) -> tuple[list[float], list[float]]:
    """Return the rounds of one fresh process of each. `step` has the arguments of our timing step."""
    bare = BareTurns(file, code, threads, yardstick)
    try:
        worker = Worker(step["session"] | {"threads": threads}, load_feed(step["facts"]), launch(Interpreter()))
        rounds = alone(worker, bare, math.ceil(MILLISECONDS / bare.usual)).ours
        worker.finish(replace(BLANK, prec=step["blank"]["prec"]))
        return rounds, bare.rounds
    finally:
        bare.process.kill()
        bare.process.wait()


def timing_step(folder: Path, *arguments: str) -> dict:
    quick = "--set=processes=1", "--set=time_rounds=1"
    step = json.loads(output_of(TPU_BENCH, "run", *arguments, *quick, "--json", cwd=folder))["steps"][-1]
    return json.loads(shlex.split(Path(step["log"]).with_suffix(".cmd").read_text(), comments=True)[-1])


def measure(title: str, step: dict, file: Path, code: str, args: argparse.Namespace) -> None:
    yardstick = start_yardstick(args.threads)
    taken = [one_pair(step, file, code, yardstick, args.threads) for _ in range(args.pairs)]
    yardstick.finish(BLANK, is_checked=False)
    for name, summary in (("time(ms)", statistics.fmean), ("p50", statistics.median)):
        centre, width = mean_interval([math.log(summary(ours) / summary(bare)) for ours, bare in taken])
        interval = f"95% interval {math.exp(centre - width):.3f} to {math.exp(centre + width):.3f}"
        usual = statistics.median(summary(bare) for _, bare in taken)
        result = f"{math.exp(centre):.3f}x ({interval}; {args.pairs} pairs of processes)"
        print(f"{name}, {title}, to a bare loop's {usual:.3g} ms: {result}", flush=True)


def on_cpu(folder: Path, args: argparse.Namespace) -> None:
    data = images(folder / "images", 16)  # made-up pixels calibrate INT8
    for size, prec in ((224, "FP32"), (224, "INT8"), (32, "FP32")):
        step = timing_step(folder, "resnet18", data, f"--set=precisions={prec}", f"--set=shapes=[[1,3,{size},{size}]]")
        measure(f"ResNet-18 in {prec} at {size}x{size}", step, step["session"]["artifact"], ONNX_RUNTIME, args)


def on_another(folder: Path, target: str, args: argparse.Namespace) -> None:
    (file := folder / "net.py").write_text(CONVOLUTIONS)
    key = "jax" if target == "xla" else "torch"
    file, model = (args.tflite, str(args.tflite)) if target == "litert" else (file, {key: f"{file}:for_{key}"})
    (folder / "config.yaml").write_text(json.dumps({"name": "net", "default_target": target, "model": model}))
    measure(target, timing_step(folder, "--full"), file, BARE[target], args)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["cpu"], help=f"any of cpu (the default), {', '.join(BARE)}")
    parser.add_argument("--tflite", type=lambda path: Path(path).absolute(), help="the model for litert")
    parser.add_argument("--pairs", type=int, default=30, help="pairs of processes for each model")
    parser.add_argument("--threads", type=int, default=machine.physical_cores())
    args = parser.parse_args()
    announce([*args.targets, f"on {args.threads} threads"])
    os.environ["PJRT_NPROC"] = str(args.threads)
    for target in args.targets:
        with tempfile.TemporaryDirectory() as scratch:
            on_cpu(Path(scratch), args) if target == "cpu" else on_another(Path(scratch), target, args)
