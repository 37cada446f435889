"""Tests a regression that the threshold alone has found, once its row has been measured again."""

from __future__ import annotations

import math
import statistics
from dataclasses import replace

from tpu_bench.errors import counted
from tpu_bench.results.outcomes import INCONCLUSIVE, Change
from tpu_bench.results.paired import ALPHA, estimate
from tpu_bench.results.record import Record


def tested(change: Change, old: Record, new: Record) -> Change:
    """A t-test. A baseline that was measured once is taken to vary as much as tonight's runs do."""
    olds, news = (list(row.values.get(change.metric, ())) for row in (old, new))
    if len(news) < 2 or change.old is None or change.new is None:
        return change
    if min(change.old, change.new, *olds, *news) > 0:  # noise grows with the value
        olds, news = list(map(math.log, olds)), list(map(math.log, news))
        difference = statistics.fmean(news) - (statistics.fmean(olds) if olds else math.log(change.old))
    else:
        scale = max(abs(change.old), abs(change.new))
        olds, news = ([value / scale for value in values] for values in (olds, news))
        difference = (change.new - change.old) / scale
    if len(olds) > 1:
        sampled = [(statistics.variance(values) / len(values), len(values)) for values in (olds, news)]
    else:
        sampled = [(statistics.variance(news) * (1 + 1 / len(news)), len(news))]
    basis = f"{len(olds) or 1} and {counted(len(news), 'run')}"
    if difference * (change.new - change.old) > 0 and estimate(difference, sampled, fixed=0).p <= ALPHA:
        return replace(change, basis=basis)
    return replace(change, verdict=INCONCLUSIVE, basis=basis, note="its own runs differ too much; give it `processes`")
