"""The share of the machine that a step was given, as its processes read it."""

from __future__ import annotations

import os

CORES_VARIABLE = "TPU_BENCH_CORES"
DEVICE_VARIABLE = "TPU_BENCH_DEVICE"
THREADS_VARIABLE = "TPU_BENCH_DEFAULT_THREADS"  # for a toolchain's Python, which has no psutil


def granted_cores() -> int:
    return int(os.environ.get(CORES_VARIABLE) or os.cpu_count() or 1)


def granted_device() -> str:
    return os.environ.get(DEVICE_VARIABLE, "0")


def default_threads() -> int:
    """A runtime's own default counts the host's cores, whatever share of them a container has."""
    if threads := os.environ.get(THREADS_VARIABLE):
        return int(threads)
    from tpu_bench.system import machine

    return min(granted_cores(), machine.physical_cores())
