"""Scoring and data preparation against bare loops: inference.py [scoring] [lmdb]

It uses the bundled ResNet-18, and noise for images, so it needs no data set.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from common import TPU_BENCH, announce, compare, output_of
from tpu_bench.system import machine

BARE_INFERENCE = """
import statistics, sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[2])
session = onnxruntime.InferenceSession(sys.argv[1], options)
feed = {"image": numpy.random.default_rng(0).standard_normal((1, 3, 224, 224)).astype("float32")}
def once():
    started = time.perf_counter()
    session.run(None, feed)
    return (time.perf_counter() - started) * 1000
for _ in range(20): once()
print(statistics.fmean(once() for _ in range(int(sys.argv[3]))))
"""
BARE_DECODING = """
import glob, sys, time, numpy
from PIL import Image
started = time.perf_counter()
for file in glob.glob(sys.argv[1] + "/*.jpg"):
    image = Image.open(file).convert("RGB").resize((341, 256), Image.Resampling.BICUBIC).crop((58, 16, 282, 240))
    (numpy.asarray(image, "float32").transpose(2, 0, 1) / 255 - 0.45) / 0.22
print(time.perf_counter() - started)
"""


def images(folder: Path, count: int) -> str:
    """Return the flag that points the case at a new set of photo-sized JPEGs."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for index in range(count):
        pixels = random.integers(0, 256, (40, 50, 3), np.uint8)
        Image.fromarray(pixels).resize((500, 375)).save(folder / f"{index}.jpg", quality=90)
    (folder / "val.txt").write_text("".join(f"{index}.jpg {index % 1000}\n" for index in range(count)))
    return f"--set=imagenet={folder}"


def stage(folder: Path, name: str, prec: str, *flags: str) -> dict:
    return json.loads(output_of(TPU_BENCH, name, "resnet18", f"--set=precisions={prec}", "--json", *flags, cwd=folder))


def bare(folder: Path, prec: str, rounds: int) -> float:
    model = folder / f"output/resnet18-1x3x224x224/cpu/{prec}.onnx"
    return float(output_of(sys.executable, "-c", BARE_INFERENCE, model, machine.physical_cores(), rounds))


def scoring(folder: Path) -> None:
    data = images(folder / "scored", 264)  # 64 of them calibrate

    def ours(prec: str) -> float:
        (folder / f"output/resnet18-1x3x224x224/cpu/precision-{prec}.json").unlink(missing_ok=True)
        log = Path(stage(folder, "precision", prec, data)["steps"][-1]["log"]).read_text()
        return float(re.findall(r"([\d.]+) a second", log)[0])

    for prec in ("FP32", "INT8"):
        ours(prec)
        title = f"scoring throughput, {prec}, to bare inference"
        compare(title, partial(ours, prec), lambda prec=prec: 1000 / bare(folder, prec, 200), 15, "images/s")


def lmdb(folder: Path) -> None:
    steps = {}
    for count in (500, 5000):
        (steps[count],) = stage(folder, "lmdb", "FP32", images(folder / str(count), count))["steps"]
        output_of(TPU_BENCH, "clean", "--data", cwd=folder)
    small, large = (steps[count]["peak_memory"] / 1e6 for count in (500, 5000))
    print(f"lmdb peak memory, 5,000 images to 500: {large / small:.2f}x ({large:.0f} against {small:.0f} MB)")

    def ours() -> float:
        output_of(TPU_BENCH, "clean", "--data", cwd=folder)
        return 5000 / stage(folder, "lmdb", "FP32", f"--set=imagenet={folder / '5000'}")["steps"][0]["wall_seconds"]

    def peer() -> float:
        return 5000 / float(output_of(sys.executable, "-c", BARE_DECODING, folder / "5000"))

    compare("lmdb throughput, to a one-core Pillow loop that stores nothing", ours, peer, 5, "images/s")
    print(f"lmdb size: {sum(x.stat().st_blocks for x in folder.rglob('data.mdb')) * 512 / 5000 / 1000:.0f} KB an image")


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (scoring, lmdb)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    announce(chosen := parser.parse_args().parts or list(PARTS))
    with tempfile.TemporaryDirectory() as scratch:
        for name in chosen:
            PARTS[name](Path(scratch))
