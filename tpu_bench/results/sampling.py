"""When a timing has enough processes, and what they add up to."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from tpu_bench.results.metrics import TOKEN_RATE, definition
from tpu_bench.results.record import Metric, Record
from tpu_bench.results.statistics import mean_interval, percentile

TIGHT = 0.02  # half the 95% interval, as a share of the time
DEFAULT_BUDGET = 20.0  # seconds for one row
FEWEST_PROCESSES, WANTED_PROCESSES, MOST_PROCESSES = 3, 5, 50
_OUTLIER, _MANY_OUTLIERS = 1.5, 0.1
_MACHINE_SWING = 1.1
# These are a row's mean time multiplied by a constant, or a constant over it.
_INVERSE_TO_TIME = ("throughput", TOKEN_RATE, "mac_utilization", "ddr_utilization")


def is_enough(repeats: Sequence[float], seconds: float, budget: float) -> bool:
    if len(repeats) >= MOST_PROCESSES or (seconds >= budget and len(repeats) >= FEWEST_PROCESSES):
        return True
    return len(repeats) >= WANTED_PROCESSES and spread(repeats) <= TIGHT


def spread(repeats: Sequence[float]) -> float:
    return math.expm1(mean_interval(list(map(math.log, repeats)))[1])


def pooled(records: Sequence[Record]) -> Record:
    """Return one row for several timings of the same thing."""
    last = records[-1]
    samples = [rounds for record in records for rounds in record.samples]
    repeats = [value for record in records for value in record.repeats]
    averaged = dict(last.metrics)
    for name, metric in last.metrics.items():
        weighed = [(value, _runs_in(record)) for record in records if (value := record.value(name)) is not None]
        if len(weighed) > 1 and not metric.text and len({value for value, _ in weighed}) > 1:
            power = -1 if name in _INVERSE_TO_TIME and all(value > 0 for value, _ in weighed) else 1
            mean = (sum(value**power * n for value, n in weighed) / sum(n for _, n in weighed)) ** power
            averaged[name] = metric._replace(value=max(weighed)[0] if name.endswith("_memory") else mean)
    metrics = dict(averaged)
    if rounds := [value for each in samples for value in each]:
        metrics |= {f"p{percent}": Metric(percentile(rounds, percent), "ms") for percent in (50, 90, 99)}
    if counts := [int(count) for record in records if (count := record.value("rounds"))]:
        metrics["rounds"] = Metric(sum(counts))
    metrics |= {"processes": Metric(len(repeats))} if repeats else {}
    if len(repeats) > 1:
        centre, width = mean_interval(list(map(math.log, repeats)))
        metrics |= {"ci_low": Metric(math.exp(centre - width), "ms"), "ci_high": Metric(math.exp(centre + width), "ms")}
    return replace(
        last,
        metrics=metrics | {name: metric for name, metric in averaged.items() if metric.declared},
        values=_values(records),
        samples=samples,
        repeats=repeats,
        yardstick=[value for record in records for value in record.yardstick],
        against=[value for record in records for value in record.against],
        against_repeats=[value for record in records for value in record.against_repeats],
        against_errors=[value for record in records for value in record.against_errors],
        disturbances=list(dict.fromkeys(reason for record in records for reason in record.disturbances)),
    )


def _runs_in(record: Record) -> int:
    return len(record.repeats) or max(map(len, record.values.values()), default=1)


def with_median_time(record: Record) -> Record:
    """A portable row's `time` is the mean of its rounds, which a busy machine moves far more."""
    if not (record.build and record.repeats and "time" in record.metrics):
        return record
    median = record.metrics["time"]._replace(value=statistics.median(record.repeats))
    return replace(record, metrics={**record.metrics, "time": median})


def _values(records: Sequence[Record]) -> dict[str, list[float]]:
    last = records[-1]
    judged = (name for name, x in last.metrics.items() if x.declared or definition(last.table, name).judged)
    found = {x: [v for row in records for v in row.values.get(x, [row.value(x)]) if v is not None] for x in judged}
    return {name: list(map(float, values)) for name, values in found.items() if len(values) > 1}


def instability(record: Record) -> str:
    """Say why a timing may not repeat, or nothing."""
    reasons = list(record.disturbances)
    if len(record.repeats) > 1 and (width := spread(record.repeats)) > TIGHT:
        if record.yardstick and (swing := max(record.yardstick) / min(record.yardstick)) > _MACHINE_SWING:
            reasons.append(f"the machine's own speed varied by {swing - 1:.0%}")
        if (outliers := _share_of_outliers(record.samples)) > _MANY_OUTLIERS:
            reasons.append(f"{outliers:.0%} of the rounds are outliers")
        why = ", ".join(reasons) or "its processes differ; raise `time_budget` or `processes`"
        return f"unstable, {f'to within {width:.0%}' if width < 1 else 'by more than twofold'}: {why}"
    return f"unstable: {', '.join(reasons)}" if reasons else ""


def _share_of_outliers(samples: Sequence[Sequence[float]]) -> float:
    rounds = [value for each in samples for value in each]
    limit = _OUTLIER * statistics.median(rounds) if rounds else 0
    return sum(value > limit for value in rounds) / max(1, len(rounds))
