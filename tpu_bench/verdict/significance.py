"""How much slower one timing is than another, and how sure that is. Each process is one sample."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from tpu_bench.results.paired import ALPHA, BETWEEN_RUNS, Estimate, estimate
from tpu_bench.results.record import Record

_BETWEEN_RUNS_BY_LOAD = 0.03  # the error that a run's processes share grows with how busy the machine was
# How strongly a model follows the yardstick: what we assume until its own samples tell, and how well they ever can.
_SLOPE, _SLOPE_DOUBT, _LEAST_SLOPE_DOUBT = 0.8, 0.3, 0.05
_QUIET = 0.05  # a process counts half if the machine ran this much below its best


def share_a_yardstick(old: Record, new: Record) -> bool:
    is_whole = all(len(record.yardstick) == len(record.repeats) for record in (old, new))
    return (
        is_whole
        and all(old.tools.get(key) == new.tools.get(key) for key in ("yardstick", "threads"))
        and old.machine.get("processor") == new.machine.get("processor")
    )


def unpaired(old: Record, new: Record) -> Estimate:
    """Welch's t-test on the logarithms. With a yardstick, on what is left once the machine's speed is allowed for."""
    has_yardstick = share_a_yardstick(old, new)
    best = min(*old.yardstick, *new.yardstick) if has_yardstick else 1
    a, b = (
        _Side(record.repeats, [math.log(value / best) for value in record.yardstick] if has_yardstick else None)
        for record in (old, new)
    )
    slope, doubt = _slope(a, b) if has_yardstick else (0, 0)
    shared = BETWEEN_RUNS + _BETWEEN_RUNS_BY_LOAD * math.hypot(a.mean_load, b.mean_load)
    return estimate(
        b.time - a.time - slope * (b.load - a.load),
        [(side.variance_of_mean(slope), side.count) for side in (a, b)],
        (doubt * (b.load - a.load)) ** 2 + shared**2,
    )


class _Side:
    """Weighted means of the logarithms of the times and of the loads, and each process's distance from those."""

    def __init__(self, repeats: Sequence[float], loads: list[float] | None) -> None:
        times, loads = list(map(math.log, repeats)), loads or [0.0] * len(repeats)
        self.count, self.mean_load = len(times), statistics.fmean(loads)
        self.weights = [1 / (1 + (load / _QUIET) ** 2) for load in loads]
        self.time, self.load = (self._sum(values) / sum(self.weights) for values in (times, loads))
        self._points = [(load - self.load, time - self.time) for load, time in zip(loads, times, strict=True)]
        self.xx, self.xy = self._sum([x * x for x, _ in self._points]), self._sum([x * y for x, y in self._points])

    def _sum(self, values: Sequence[float]) -> float:
        return sum(weight * value for weight, value in zip(self.weights, values, strict=True))

    def squares(self, slope: float) -> float:
        return self._sum([(y - slope * x) ** 2 for x, y in self._points]) + 1e-12

    def variance_of_mean(self, slope: float) -> float:
        return self.squares(slope) / (self.count - 1) / sum(self.weights)


def _slope(a: _Side, b: _Side) -> tuple[float, float]:
    noise = (a.squares(_SLOPE) + b.squares(_SLOPE)) / (a.count + b.count - 2)
    precision = (a.xx + b.xx) / noise + _SLOPE_DOUBT**-2
    return ((a.xy + b.xy) / noise + _SLOPE * _SLOPE_DOUBT**-2) / precision, max(precision**-0.5, _LEAST_SLOPE_DOUBT)


def supported(chances: Sequence[float]) -> list[bool]:
    """Holm's method: which of many tests hold, with no more than ALPHA for a false one among them all."""
    holds = [False] * len(chances)
    for rank, index in enumerate(sorted(range(len(chances)), key=chances.__getitem__)):
        if chances[index] > ALPHA / (len(chances) - rank):
            break
        holds[index] = True
    return holds
