"""Killing tpu-bench at any moment must leave nothing that a later invocation mistakes for finished work."""

import hashlib
import json
import random
import shutil
import signal
import subprocess
import time

import psutil
import pytest

import toy

STAGES = ("build", "lmdb", "run", "precision")


def final_files(zoo):
    """Return a digest of everything but logs, our own bookkeeping, the history, and timings."""
    files = {}
    for path in (path for folder in ("output", "data") for path in (zoo.root / folder).rglob("*") if path.is_file()):
        if path.suffix != ".log" and {".tpu-bench", "runs"}.isdisjoint(path.parts):
            is_timing = path.name.startswith(("run-", "stats")) or path.name.endswith("trace.json")
            files[str(path.relative_to(zoo.root))] = is_timing or hashlib.sha256(path.read_bytes()).hexdigest()
    return files | {
        "rows": json.dumps([[row[key] for key in ("name", "prec", "gops", "status")] for row in zoo.table()])
    }


def processes_in(zoo):
    found = psutil.process_iter(["cwd", "status"])
    return [p for p in found if (p.info["cwd"] or "").startswith(str(zoo.root)) and p.info["status"] != "zombie"]


def start_afresh(zoo):
    for folder in ("output", "data"):
        shutil.rmtree(zoo.root / folder)


@pytest.mark.parametrize(
    "kills", [pytest.param(5, marks=pytest.mark.thorough), pytest.param(50, marks=pytest.mark.slow)]
)
def test_a_run_killed_at_random_moments_ends_with_the_same_files(zoo, kills):
    export = "head -c 100 $(home)/model.onnx >$(onnx); sleep 0.2; cat $(home)/model.onnx >$(onnx)"
    toy.add_scored_case(zoo, count=200, precisions=["FP32", "INT8"], export=export, onnx="exported.onnx")
    durations = {}
    for stage in STAGES:
        started = time.monotonic()
        zoo.run(stage)
        durations[stage] = time.monotonic() - started
    undisturbed = final_files(zoo)

    moments = random.Random(2024)
    while kills:
        start_afresh(zoo)
        for stage in STAGES:
            for _ in range(2):
                process = zoo.start(stage, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
                time.sleep(moments.uniform(0.1, 1) * durations[stage])
                if kills and process.poll() is None:
                    kills -= 1
                    process.send_signal(moments.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
                if process.wait() == 0:
                    break
            zoo.run(stage)
            assert not processes_in(zoo)
        assert final_files(zoo) == undisturbed
