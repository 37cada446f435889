"""Watches for what else the machine does while a model is timed."""

from __future__ import annotations

import resource
import time

import psutil

from tpu_bench.system import machine

_NOTABLE_LOAD, _NOTABLE_STEAL = 0.3, 0.05  # in cores


class Disturbance:
    def __init__(self) -> None:
        self._before = _counters()

    def reasons(self, threads: int) -> list[str]:
        """Only load that left our threads no room counts."""
        change = {name: value - self._before[name] for name, value in _counters().items()}
        others, stolen = ((change["busy"] - change["ours"]) / change["wall"], change["steal"] / change["wall"])
        idle_cores = max(0, (psutil.cpu_count(logical=False) or threads) - threads)
        found = {
            "other processes kept the cores busy": others > idle_cores + _NOTABLE_LOAD,
            "the hypervisor took time away": stolen > _NOTABLE_STEAL * threads,
            "the container's CPU quota throttled it": change["quota"] > 0,
            "the processor throttled for heat": change["heat"] > 0,
        }
        return [reason for reason, holds in found.items() if holds]


def _counters() -> dict[str, float]:
    times = psutil.cpu_times()
    usages = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return {
        "wall": time.monotonic(),
        "busy": times.user + times.nice + times.system,
        "steal": getattr(times, "steal", 0),
        "ours": sum(usage.ru_utime + usage.ru_stime for usage in usages),
        "quota": machine.quota_throttlings(),
        "heat": machine.heat_throttlings(),
    }
