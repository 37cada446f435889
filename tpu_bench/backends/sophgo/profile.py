"""Reads the compiler's estimates of a model's run time and memory traffic."""

from __future__ import annotations

import glob
import re
from pathlib import Path
from typing import NamedTuple

_TRAFFIC = re.compile(r"GDMA SUMMARY.*?S2L *: *(\d+).*?L2S *: *(\d+).*?S2S *: *(\d+)")
_RUNTIME = re.compile(r"runtime *: *(\d+\.?\d*(?:[eE][-+]?\d+)?) *ms")


class Profile(NamedTuple):
    runtime_ms: float
    s2l: int  # bytes from system to local memory
    l2s: int
    s2s: int

    @property
    def traffic(self) -> int:
        return self.s2l + self.l2s + 2 * self.s2s


def read_profile(path: Path) -> Profile | None:
    """Add up a file's sections, one for each subnet. Return None if it has no totals."""
    runtimes: list[float] = []
    traffic: list[tuple[int, ...]] = []
    with path.open(errors="replace") as lines:
        for line in lines:
            if "GDMA SUMMARY" in line and (match := _TRAFFIC.search(line)):
                traffic.append(tuple(map(int, match.groups())))
            elif "runtime" in line and (match := _RUNTIME.search(line)):
                runtimes.append(float(match[1]))
    if "vggssd" in str(path):  # tpu-perf's rule: this model's last section already covers the others
        runtimes, traffic = runtimes[-1:], traffic[-1:]
    return Profile(sum(runtimes), *map(sum, zip(*traffic, strict=True))) if sum(runtimes) and traffic else None


def find_profile(bmodel: Path, folder: Path) -> Profile | None:
    """Look where today's compiler leaves it, then where older ones did. Cores share the time and split the traffic."""
    for prefix in (f"{folder}/compiler_profile_", f"{folder}/_", f"{bmodel}.compiler_profile_"):
        for suffix in (".txt", ".dat"):
            files = sorted(glob.glob(f"{glob.escape(prefix)}[0-9]{suffix}"))
            if cores := [profile for file in files if (profile := read_profile(Path(file)))]:
                _, *traffic = zip(*cores, strict=True)
                return Profile(max(core.runtime_ms for core in cores), *map(sum, traffic))
    return None
