"""From raw samples to the figures of a row."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from tpu_bench.errors import InputError, Location
from tpu_bench.results.metrics import TOKEN_RATE
from tpu_bench.results.record import SHARE, Metric, Record
from tpu_bench.system.files import GIB
from tpu_bench.system.size_names import SEQUENCE, phase

_STATISTICS: dict[str, Callable[[Sequence[float]], float]] = {
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "mean": statistics.fmean,
    "median": statistics.median,
    "min": min,
    "max": max,
    "sum": math.fsum,
}


def statistic_named(name: str, where: Location | None = None) -> Callable[[Sequence[float]], float]:
    if match := re.fullmatch(r"p(100|[0-9]{1,2}(\.[0-9]{1,6})?)", name):
        return lambda values: quantile(values, float(match[1]) / 100)
    if name not in _STATISTICS:
        raise InputError(f"{name!r} is none of {', '.join(_STATISTICS)}, or a percentile such as p90", where)
    return _STATISTICS[name]


def quantile(values: Sequence[float], share: float) -> float:
    import numpy as np  # planning imports this module

    return float(np.quantile(values, share))


def percentile(samples: Sequence[float], percent: int) -> float | None:
    """Return None for too few samples to reach so far into the tail: p99 takes 100."""
    return quantile(samples, percent / 100) if len(samples) >= 100 / (100 - percent) else None


@cache
def t_quantile(share: float, degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(degrees_of_freedom, share))


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """Return the mean, and half the width of its 95% interval."""
    count = len(values)
    return statistics.fmean(values), t_quantile(0.975, count - 1) * statistics.stdev(values) / math.sqrt(count)


def mac_utilization(gops: float | None, milliseconds: float, peak_tops: float | None) -> Metric:
    return Metric(gops / milliseconds / peak_tops if gops is not None and peak_tops else None, SHARE)


def ddr_utilization(traffic: float | None, milliseconds: float, bandwidth: float | None) -> Metric:
    share = traffic / GIB / (milliseconds / 1000) / bandwidth if traffic is not None and bandwidth else None
    return Metric(share, SHARE)


def with_timing(
    record: Record, milliseconds: float, samples: Sequence[float], batch: int | None, metrics: Mapping[str, Metric]
) -> Record:
    """Return a row of `stats.csv` for one process's mean time, with all that follows from it."""
    tokens = (batch or 1) * record.sizes[SEQUENCE] if phase(record.sizes) else 0
    metrics = {
        **record.metrics,
        "time": Metric(milliseconds, "ms"),
        **{f"p{percent}": Metric(percentile(samples, percent), "ms") for percent in (50, 90, 99)},
        "throughput": Metric(1000 * batch / milliseconds if batch else None, "samples/s"),
        **({TOKEN_RATE: Metric(1000 * tokens / milliseconds, "tokens/s")} if tokens else {}),
        "batch": Metric(batch),
        **metrics,
    }
    impossible = [
        f"{name} is over 100%, so {'`gops`' if name.startswith('mac') else 'the traffic'} or the target's peak is wrong"
        for name in ("mac_utilization", "ddr_utilization")
        if name in metrics and (metrics[name].value or 0) > 1
    ]
    repeats = [statistics.median(samples or [milliseconds])]
    return replace(record, metrics=metrics, samples=[samples] if samples else [], repeats=repeats).noting(*impossible)
