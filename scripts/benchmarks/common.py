"""What the benchmarks share: running a command, and weighing it."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tpu_bench.system import machine

TPU_BENCH = str(Path(sys.executable).with_name("tpu-bench"))


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run(*command: object, cwd: Path | None = None) -> Cost:
    started = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"exit code {process.returncode} in {cwd}: {' '.join(map(str, command))}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)


def output_of(*command: object, cwd: Path | None = None) -> str:
    return subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=True).stdout


def compare(title: str, ours: Callable[[], float], peer: Callable[[], float], pairs: int, unit: str = "s") -> None:
    """Print the median ratio of pairs taken in alternating order, so that the machine's drift cancels."""
    results = []
    for index in range(pairs):
        results.append((ours(), peer()) if index % 2 else tuple(reversed((peer(), ours()))))
    ratios = [a / b for a, b in results]
    a, b = (statistics.median(side) for side in zip(*results, strict=True))
    spread = f"{pairs} pairs, {min(ratios):.3f} to {max(ratios):.3f}"
    print(f"{title}: {statistics.median(ratios):.3f}x ({a:.4g} against {b:.4g} {unit}; {spread})", flush=True)


def announce(parts: Sequence[str]) -> None:
    python = sys.version.split()[0]
    print(f"{machine.processor_name()}, {machine.usable_cores()} cores, Python {python}: {', '.join(parts)}")
