"""From raw samples to the figures of a row."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from tpu_bench.errors import InputError, Location
from tpu_bench.results.record import SHARE, Metric, Record
from tpu_bench.system.files import GIB

_Z_95 = statistics.NormalDist().inv_cdf(0.975)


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
    """It interpolates as NumPy does."""
    ordered, place = sorted(values), share * (len(values) - 1)
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    return low + (high - low) * (place % 1)


def percentile(samples: Sequence[float], percent: int) -> float | None:
    """Return None for too few samples to reach so far into the tail: p99 takes 100."""
    if len(samples) < 100 / (100 - percent):
        return None
    return quantile(samples, percent / 100)


@cache
def t_quantile(share: float, degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(degrees_of_freedom, share))


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """Return the mean, and half the width of its 95% interval."""
    return statistics.fmean(values), t_quantile(0.975, len(values) - 1) * statistics.stdev(values) / math.sqrt(
        len(values)
    )


def wilson_interval(hits: int, total: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a share. It holds up for small sets and for shares near 1."""
    centre = hits + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(hits * (total - hits) / total + _Z_95**2 / 4)
    return max(0.0, (centre - spread) / (total + _Z_95**2)), min(1.0, (centre + spread) / (total + _Z_95**2))


def mac_utilization(gops: float | None, milliseconds: float, peak_tops: float | None) -> Metric:
    return Metric(gops / milliseconds / peak_tops if gops is not None and peak_tops else None, SHARE)


def ddr_utilization(traffic: float | None, milliseconds: float, bandwidth: float | None) -> Metric:
    return Metric(
        traffic / GIB / (milliseconds / 1000) / bandwidth if traffic is not None and bandwidth else None, SHARE
    )


def with_timing(
    record: Record, milliseconds: float, samples: Sequence[float], batch: int | None, metrics: Mapping[str, Metric]
) -> Record:
    """Return a row of `stats.csv` for one process's mean time, with all that follows from it."""
    metrics = {
        **record.metrics,
        "time": Metric(milliseconds, "ms"),
        **{f"p{percent}": Metric(percentile(samples, percent), "ms") for percent in (50, 90, 99)},
        "throughput": Metric(1000 * batch / milliseconds if batch else None, "samples/s"),
        "batch": Metric(batch),
        **metrics,
    }
    impossible = [
        f"{name} is over 100%, so {'`gops`' if name.startswith('mac') else 'the traffic'} or the target's peak is wrong"
        for name in ("mac_utilization", "ddr_utilization")
        if name in metrics and (metrics[name].value or 0) > 1
    ]
    return replace(
        record,
        metrics=metrics,
        samples=[samples] if samples else [],
        repeats=[statistics.median(samples or [milliseconds])],
    ).noting(*impossible)
