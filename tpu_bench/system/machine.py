"""What this process may really use: cores and memory, within its control groups' limits."""

from __future__ import annotations

import math
import os
import platform
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

WORKER_VARIABLE = "TPU_BENCH_WORKER"  # its name, which a worker's steps inherit
_NO_LIMIT = 1 << 60  # v1 has no word for it, only a huge number


@cache
def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *cgroup_core_limits()])


def physical_cores() -> int:
    """Return the usable cores without their hyper-threads, which slow dense arithmetic down."""
    return min(usable_cores(), psutil.cpu_count(logical=False) or usable_cores())


def available_memory() -> int:
    return min([psutil.virtual_memory().available, *cgroup_memory_headroom()])


def peak_memory(pid: int) -> int | None:
    """Return a process's peak resident bytes. `ru_maxrss` will not do: it starts at the parent's peak."""
    kibibytes = _table(Path(f"/proc/{pid}/status")).get("VmHWM:")
    return int(kibibytes) * 1024 if kibibytes else None


@cache
def processor_name() -> str:
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def describe(board: str | None = None) -> dict[str, str]:
    """Of a board that is reached over ssh, only the address is known."""
    facts = {"processor": processor_name(), "cores": str(usable_cores())}
    facts |= {"system": f"{platform.system()} {platform.release()}"}
    worker = {"worker": name} if (name := os.environ.get(WORKER_VARIABLE)) else {}
    return ({"host": board} if board else {"host": platform.node(), **facts}) | worker


def drivers() -> list[str]:
    """Return the versions of the kernel's modules that did not come with it."""
    foreign = (file.parent for file in sorted(Path("/sys/module").glob("*/taint")) if "O" in _read(file))
    return [f"{module.name} {_read(module / 'version')} {_read(module / 'srcversion')}" for module in foreign]


def cgroup_core_limits(system: Path = Path("/")) -> Iterator[int]:
    for group in _cgroups(system, "cpu"):
        limit = _read(group / "cpu.max") or f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        quota, _, period = limit.partition(" ")
        if quota.isdigit() and period.isdigit():
            yield math.ceil(int(quota) / int(period))


def quota_throttlings(system: Path = Path("/")) -> int:
    return sum(int(_table(group / "cpu.stat").get("nr_throttled", 0)) for group in _cgroups(system, "cpu"))


def heat_throttlings(system: Path = Path("/")) -> int:
    counters = system.glob("sys/devices/system/cpu/cpu*/thermal_throttle/*_throttle_count")
    return sum(int(_read(counter) or 0) for counter in counters)


def cgroup_memory_headroom(system: Path = Path("/")) -> Iterator[int]:
    for group in _cgroups(system, "memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if not limit.isdigit() or int(limit) > _NO_LIMIT:
            continue
        if (used := _read(group / "memory.current") or _read(group / "memory.usage_in_bytes")).isdigit():
            # Cached files count as used, but the kernel gives them up on demand.
            stats = _table(group / "memory.stat")
            cached = sum(int(stats.get(f"total_{key}", stats.get(key, 0))) for key in ("inactive_file", "active_file"))
            yield max(0, int(limit) - int(used) + cached)


@cache
def _cgroups(system: Path, controller: str) -> list[Path]:
    """Return this process's control group (v1 or v2) and those above it, since any of them may set a limit."""
    groups: list[Path] = []
    for line in _read(system / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = system / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(name.lstrip("/"))
            groups += (mount / folder for folder in (group, *group.parents))
    return groups


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _table(path: Path) -> dict[str, str]:
    return {words[0]: words[1] for words in map(str.split, _read(path).splitlines()) if len(words) > 1}
