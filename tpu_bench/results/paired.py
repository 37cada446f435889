"""The test of a timing in alternation. A step stops by it, and the verdict judges by it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tpu_bench.results.statistics import t_quantile

ALPHA = 0.01  # the chance of any false alarm in one comparison, over all its rows
BETWEEN_RUNS = 0.005  # an error that all of a run's processes share, and so cannot show
FEWEST_PAIRS = 3
_LEAST_BETWEEN_PAIRS = 0.015  # so that a pair whose error is small by chance does not outweigh the rest
_FIXED_DEGREES_OF_FREEDOM = 30  # such an error is an estimate too


class Estimate(NamedTuple):
    """Of the logarithm of new over old. It has to pass a t-test for each of its errors."""

    value: float
    errors: Sequence[tuple[float, float]]  # each standard error, with its degrees of freedom
    share: float = 1  # of the allowed chance of error, that this look at the samples may spend

    @property
    def change(self) -> float:
        return math.expm1(self.value)

    @property
    def interval(self) -> tuple[float, float]:
        width = max(t_quantile(1 - 0.025 * self.share, degrees) * error for error, degrees in self.errors)
        return math.expm1(self.value - width), math.expm1(min(self.value + width, 50))

    @property
    def p(self) -> float:
        """One-sided: how often noise alone would show so much, in this direction."""
        from scipy.special import stdtr

        return max(float(stdtr(degrees, -abs(self.value) / error)) for error, degrees in self.errors) / self.share


def estimate(value: float, sampled: Sequence[tuple[float, int]], fixed: float) -> Estimate:
    """`sampled` holds each variance that samples gave, with their number. The `fixed` variance is taken as known.

    The first error has both, and Welch and Satterthwaite's degrees of freedom count the fixed part, so three steady
    processes are enough. The second has the samples alone: a few noisy ones may lie close together by chance.
    """
    own = sum(variance for variance, _ in sampled) + 1e-18
    doubt = sum(variance**2 / (count - 1) for variance, count in sampled) + 1e-36
    whole = math.sqrt(own + fixed), (own + fixed) ** 2 / (doubt + fixed**2 / _FIXED_DEGREES_OF_FREEDOM)
    return Estimate(value, [whole, (math.sqrt(own), own**2 / doubt)])


def paired(ratios: Sequence[float], may_stop_early: bool = False, errors: Sequence[float] = ()) -> Estimate:
    """The shares of the looks after 3, 4, 5, ... pairs add up to 1, so the result holds whenever the timing stops.

    `errors` holds each pair's own standard error, if known. A pair that met a busy machine then counts for less.
    """
    logs, count = list(map(math.log, ratios)), len(ratios)
    weights = _weights(logs, errors) if len(errors) == count else [1.0] * count
    mean = _weighted(logs, weights)
    variance = _weighted([(log - mean) ** 2 for log in logs], weights) / (count - 1)
    found = estimate(mean, [(variance, count)], BETWEEN_RUNS**2)
    return found._replace(share=4 / ((count + 1) * (count + 2))) if may_stop_early else found


def _weights(logs: Sequence[float], errors: Sequence[float]) -> list[float]:
    """As in a random-effects meta-analysis (DerSimonian and Laird): processes also differ by more than their errors."""
    own = [error**2 + _LEAST_BETWEEN_PAIRS**2 for error in errors]
    weights = [1 / variance for variance in own]
    mean, total = _weighted(logs, weights), sum(weights)
    excess = total * _weighted([(log - mean) ** 2 for log in logs], weights) - (len(logs) - 1)
    between = max(0, excess / (total - sum(weight**2 for weight in weights) / total))
    return [1 / (variance + between) for variance in own]


def _weighted(values: Sequence[float], weights: Sequence[float]) -> float:
    return sum(value * weight for value, weight in zip(values, weights, strict=True)) / sum(weights)


def is_settled(ratios: Sequence[float], threshold: float, rows: int, errors: Sequence[float] = ()) -> bool:
    """Whether more pairs could only confirm the outcome, in a comparison of so many rows."""
    if len(ratios) < FEWEST_PAIRS:
        return False
    found = paired(ratios, True, errors)
    return found.p <= ALPHA / rows if abs(found.change) > threshold else found.interval[1] <= threshold
