"""The tree and the engine against their peers: engine.py [listing] [graph] [rebuild] [overhead] [startup] [packing]

`graph` needs GNU make. `overhead` also times Snakemake, if it is on PATH.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from common import TPU_BENCH, announce, compare, output_of, run
from tpu_bench.system import machine

BUILD = (TPU_BENCH, "build", "--mlir", "--full")
BARE_PARSE = "import glob, yaml\nfor f in glob.glob('*/*/config.yaml'): yaml.load(open(f), yaml.CSafeLoader)"
# The size and the shape of a real zoo's config. Its tools are stand-ins that write their last argument.
DEPLOY = """\
    - model_deploy.py --mlir $(workdir)/transformed.mlir
        --quantize {}
        --calibration_table $(workdir)/$(name).calitable
        --chip $(target)
        --test_input $(workdir)/$(name)_in_f32.npz
        --test_reference $(name)_top_outputs.npz
        --tolerance 0.97,0.75
        --model $(workdir)/$(name)_$(target)_{}.bmodel
"""
CONFIG = f"""\
name: model{{}}
gops: [8.2]
shapes:
  - [1, 3, 224, 224]
mlir_transform: model_transform.py --model_name $(name)
    --model_def $(home)/model.onnx
    --input_shapes [$(shape_param)]
    --resize_dims 256,256
    --mean 123.675,116.28,103.53
    --scale 0.0171,0.0175,0.0174
    --test_result $(name)_top_outputs.npz
    --mlir $(workdir)/transformed.mlir
mlir_calibration: run_calibration.py $(workdir)/transformed.mlir
    --dataset $(root)/dataset --input_num 100
    -o $(workdir)/$(name).calitable
BM1684X:
  deploy:
{DEPLOY.format("F32", "f32")}{DEPLOY.format("INT8", "int8")}
  dataset:
    image_path: $(root)/dataset
    image_label: $(root)/dataset/val.txt
    mean: [123.675, 116.28, 103.53]
    scale: [0.0171, 0.0175, 0.0174]
    size: 224
  harness:
    type: topk
    args:
      - name: FP32
        bmodel: $(workdir)/$(name)_$(target)_f32.bmodel
      - name: INT8
        bmodel: $(workdir)/$(name)_$(target)_int8.bmodel
"""


def write_zoo(root: Path, configs: list[str] | list[dict]) -> Path:
    for index, config in enumerate(configs):
        (folder := root / f"group{index // 100}" / f"m{index}").mkdir(parents=True)
        (folder / "config.yaml").write_text(config if isinstance(config, str) else yaml.safe_dump(config))
    (root / "config.yaml").write_text("default_target: BM1684X\n")
    return root


def fresh_build(root: Path, *flags: object) -> float:
    shutil.rmtree(root / "output", ignore_errors=True)
    return run(*BUILD, *flags, cwd=root).seconds


def listing(scratch: Path) -> None:
    small, large = (write_zoo(scratch / str(n), [CONFIG.format(i) for i in range(n)]) for n in (1000, 10_000))

    def listed(root: Path) -> tuple[float, float]:
        return run(TPU_BENCH, "list", "--full", "--mlir", cwd=root)

    def parsed() -> float:
        return run(sys.executable, "-c", BARE_PARSE, cwd=large).seconds

    compare("list, 10,000 configs, to a bare parse", lambda: listed(large)[0], parsed, 3)
    compare("list, 10,000 configs to 1,000", lambda: listed(large)[0], lambda: listed(small)[0], 3)
    print(f"list, 10,000 configs, peak memory: {listed(large)[1]:.0f} MB")


def graph(scratch: Path) -> None:
    chance = random.Random(1)

    def work() -> str:
        spin = f"awk 'BEGIN {{ for (i = 0; i < {chance.randint(2, 12)}e6; i++) s += i }}'"
        return chance.choice([f"sleep {chance.uniform(0.1, 0.8):.2f}", spin])

    cases = [(work(), work(), [work() for _ in range(chance.randint(1, 3))]) for _ in range(16)]
    rules = [f"all: {' '.join(f'd{i}_{j}' for i, case in enumerate(cases) for j in range(len(case[2])))}"]
    configs = []
    for i, (transform, calibration, deploys) in enumerate(cases):
        rules += [f"t{i}:\n\t{transform}", f"c{i}: t{i}\n\t{calibration}"]
        rules += [f"d{i}_{j}: c{i}\n\t{line}" for j, line in enumerate(deploys)]
        configs.append({"mlir_transform": transform, "mlir_calibration": calibration})
        configs[-1]["deploy"] = [f"model_deploy {line}" for line in deploys]
    root = write_zoo(scratch / "graph", configs)
    (root / "Makefile").write_text("\n".join([*rules, ""]))
    for jobs in dict.fromkeys([machine.usable_cores(), 4]):

        def make(jobs: int = jobs) -> float:
            return run("make", "-j", jobs, cwd=root).seconds

        compare(f"a mixed graph, {jobs} jobs, to make -j", lambda jobs=jobs: fresh_build(root, "-j", jobs), make, 3)


def rebuild(scratch: Path) -> None:
    root = write_zoo(scratch / "rebuild", [CONFIG.format(index) for index in range(1000)])
    for config in root.glob("*/*/config.yaml"):
        config.with_name("model.onnx").write_text("weights")
    run(*BUILD, cwd=root)
    statuses = {step["status"] for step in json.loads(output_of(*BUILD, "--json", cwd=root))["steps"]}
    compare(
        f"an unchanged rebuild, 1,000 cases of 4 steps (all {'/'.join(statuses)}), to list",
        lambda: run(*BUILD, cwd=root).seconds,
        lambda: run(TPU_BENCH, "list", "--full", "--mlir", cwd=root).seconds,
        9,
    )


def overhead(scratch: Path) -> None:
    steps, jobs = 2000, machine.usable_cores()
    root = write_zoo(scratch / "overhead", [{"mlir_transform": "touch out"}] * steps)

    def per_step(seconds: float) -> float:
        return 1000 * seconds / steps

    def bare() -> float:
        return per_step(
            run("sh", "-c", f"seq {steps} | xargs -P {jobs} -I N sh -c 'touch N'", cwd=root / "group0").seconds
        )

    def snakemake() -> float:
        (folder := Path(tempfile.mkdtemp(dir=scratch)) / "Snakefile").write_text(
            f"rule all:\n  input: expand('out/{{n}}', n=range({steps}))\n"
            "rule one:\n  output: 'out/{n}'\n  shell: 'touch {output}'\n"
        )
        return per_step(run("snakemake", "--cores", jobs, "--quiet", cwd=folder.parent).seconds)

    compare("2,000 trivial steps, to xargs", lambda: per_step(fresh_build(root)), bare, 3, "ms a step")
    if shutil.which("snakemake"):
        title = f"2,000 trivial steps, to Snakemake {output_of('snakemake', '--version').strip()}"
        compare(title, lambda: per_step(fresh_build(root)), snakemake, 1, "ms a step")


def startup(_: Path) -> None:
    def python() -> float:
        return run(sys.executable, "-c", "pass").seconds

    compare("--help, to python -c pass", lambda: run(TPU_BENCH, "--help").seconds, python, 30)


def packing(scratch: Path) -> None:
    budget, sizes = 1000, [560, 460, 460, 360, 360, 260, 260, 260, 160, 160, 60, 60]
    script = "import time; end = time.time() + 3; held = bytes([1]) * ({} << 20); time.sleep(end - time.time())"
    hog = f"{sys.executable} -c '{script}'"
    root = write_zoo(scratch / "packing", [{"mlir_transform": hog.format(size)} for size in sizes])
    steps = json.loads(output_of(*BUILD, "--json", cwd=root))["steps"]
    started, peak = time.perf_counter(), 0
    flags = ("--force", "--jobs", str(len(sizes)), "--memory", f"{budget}M")
    build = psutil.Popen([*BUILD, *flags], cwd=root, stderr=subprocess.DEVNULL)
    while build.poll() is None:
        with suppress(psutil.Error):
            children = [child for child in build.children(recursive=True) if "-m" not in child.cmdline()]
            peak = max(peak, sum(child.memory_info().rss for child in children))
        time.sleep(0.02)
    seconds = time.perf_counter() - started
    best = 3 * fewest_bins(sorted((step["peak_memory"] for step in steps), reverse=True), budget << 20)
    print(
        f"packing: {best / seconds:.0%} of the best ({seconds:.1f} against {best} s); peak {peak >> 20} of {budget} MiB"
    )


def fewest_bins(sizes: list[int], capacity: int) -> int:
    """Steps of equal length pack best in whole rounds, so an exhaustive search over rounds finds the optimum."""

    def fits(rest: list[int], bins: tuple[int, ...]) -> bool:
        choices = {bins[i]: i for i in range(len(bins)) if rest and bins[i] + rest[0] <= capacity}.values()
        return not rest or any(fits(rest[1:], (*bins[:i], bins[i] + rest[0], *bins[i + 1 :])) for i in choices)

    return next(count for count in itertools.count(1) if fits(sizes, (0,) * count))


def install_tools(folder: Path) -> None:
    folder.mkdir()
    tools = dict.fromkeys(
        ["model_transform.py", "run_calibration.py", "model_deploy.py"], 'for last; do :; done; echo "$@" >"$last"'
    )
    for name, script in (tools | {"model_deploy": 'exec "$@"'}).items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (listing, graph, rebuild, overhead, startup, packing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    announce(chosen := parser.parse_args().parts or list(PARTS))
    with tempfile.TemporaryDirectory() as folder:
        install_tools(Path(folder, "bin"))
        for name in chosen:
            PARTS[name](Path(folder))
