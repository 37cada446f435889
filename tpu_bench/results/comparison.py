"""What got worse between two sides, and whether that can be trusted."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tpu_bench.errors import InputError, counted
from tpu_bench.results import significance
from tpu_bench.results.directions import better
from tpu_bench.results.metrics import TIMINGS
from tpu_bench.results.pairing import pair_up
from tpu_bench.results.record import LOAD, LOWER, OK, STATS, UNSUPPORTED, Metric, Record
from tpu_bench.results.sides import Side
from tpu_bench.results.significance import Estimate

REGRESSION, VANISHED, INCONCLUSIVE, NOT_COMPARABLE = "regression", "vanished", "inconclusive", "not comparable"
IMPROVEMENT, NEW, SAME = "improvement", "new", "same"
VERDICTS = (REGRESSION, VANISHED, INCONCLUSIVE, NOT_COMPARABLE, IMPROVEMENT, NEW, SAME)  # the worst first
_OF_A_LEVEL = ("throughput", "ttft_p50", "itl_p50", "response_time_p50", "goodput")
_NO_SUCH_ROW = "the new side has no such row; if that is meant, move the baseline"
_HARDWARE = ("processor", "cores")


@dataclass(frozen=True)
class Rules:
    threshold: float = 0.05
    accuracy_threshold: float = 0.01
    metrics: Sequence[str] = ()  # to judge as well
    across_targets: bool = False
    across_machines: bool = False
    strict: bool = False
    partial: bool = False  # shards may be missing


@dataclass(frozen=True)
class Change:
    row: str
    verdict: str
    table: str
    metric: str = ""
    unit: str = ""
    old: float | None = None
    new: float | None = None
    change: float | None = None  # a share of the old value
    interval: Sequence[float] = ()  # of the change, at 95%
    basis: str = ""  # what decided
    note: str = ""
    lost: Sequence[str] = ()  # the samples that were right, and are wrong now
    gained: Sequence[str] = ()


@dataclass(frozen=True)
class Comparison:
    old: str
    new: str
    rules: Rules
    changes: Sequence[Change]  # the worst first
    warnings: Sequence[str] = ()
    suspects: Sequence[Record] = field(default=(), repr=False)  # new rows that more samples could settle

    @property
    def counts(self) -> Counter[str]:
        return Counter(change.verdict for change in self.changes)

    def fails(self, change: Change) -> bool:
        return change.verdict in (REGRESSION, VANISHED, *((INCONCLUSIVE, NOT_COMPARABLE) if self.rules.strict else ()))

    @property
    def exit_code(self) -> int:
        if self.counts.keys() <= {NEW, NOT_COMPARABLE}:
            return 2
        return int(any(map(self.fails, self.changes)))

    def to_json(self) -> dict[str, Any]:
        head = {"old": self.old, "new": self.new, "rules": vars(self.rules), "warnings": self.warnings}
        return head | {"exit_code": self.exit_code, "changes": [vars(change) for change in self.changes]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Comparison:
        return cls(
            data["old"],
            data["new"],
            Rules(**data["rules"] | {"metrics": tuple(data["rules"]["metrics"])}),
            [Change(**each) for each in data["changes"]],
            data["warnings"],
        )


def compare(old: Side, new: Side, rules: Rules) -> Comparison:
    changes = [] if rules.partial else list(_missing_shards(old, new))
    tests: list[tuple[Change, Estimate, Record]] = []
    warnings: Counter[str] = Counter()
    for a, b in pair_up(old.records, new.records, rules.across_targets):
        if a and b and a.status == b.status == OK:
            a, b = _spelt_as(a, b), _spelt_as(b, a)
            obstacle = _obstacle(a, b, rules, warnings)
            for name in _judged_metrics(a, b, rules, warnings):
                if name == "time" and not obstacle and min(len(a.repeats), len(b.repeats)) > 1:
                    tests.append((*_timing_change(a, b, rules), b))
                else:
                    changes.append(_plain_change(a, b, name, rules, obstacle))
        elif b and b.status == OK:
            changes.append(Change(b.label, NEW, b.table, b.main_metric, note=f"it was {a.status}" if a else ""))
        elif a and a.status == OK and not (b and b.status == UNSUPPORTED and rules.across_targets):
            if b or new.was_to_measure(a, rules.across_targets):
                note = ": ".join(filter(None, [b.status, b.note])) if b else _NO_SUCH_ROW
                changes.append(Change(a.label, VANISHED, a.table, a.main_metric, note=note))
            elif not (len(new.runs) == 1 and (new.runs[0].shard or new.runs[0].completes)):
                warnings["not compared, since they lie outside the new side's selection"] += 1
        elif b and b.status != UNSUPPORTED:
            warnings[f"no result on either side: {b.case} ({b.status})"] += 1
    return _concluded(old.label, new.label, rules, changes, tests, warnings)


def _missing_shards(old: Side, new: Side) -> Iterator[Change]:
    """The baseline's gaps count only where they leave a row with nothing to be compared with."""
    has_gaps = bool(old.missing) and any(not old.was_to_measure(record) for record in new.records)
    for side, is_short in ((new, True), (old, has_gaps)):
        for shard, why in side.missing.items() if is_short else ():
            yield Change(shard, VANISHED, STATS, note=f"in {side.label}, it {why}")


def compare_alternated(other: str, new: Side, rules: Rules) -> Comparison:
    """For `run --against`, whose rows hold their ratios to the other build."""
    tests, changes, warnings = [], [], Counter[str]()
    for record in new.records:
        theirs = {
            name: record.metrics[name]._replace(value=value)
            for name, value in record.against_values.items()
            if name in record.metrics
        }
        names = _judged_metrics(old := replace(record, metrics=theirs), record, rules, warnings)
        changes += [_plain_change(old, record, name, rules, "") for name in names if name != "time"]
        if record.status == OK and record.against:
            ratio, median = statistics.geometric_mean(record.against), statistics.median(record.repeats)
            change = Change(record.label, SAME, STATS, "p50", "ms", median / ratio, median, ratio - 1)
            if len(record.against) > 1:
                basis = f"{len(record.against)} pairs of processes"
                tests.append((replace(change, basis=basis), significance.paired(record.against), record))
            else:
                changes.append(replace(change, verdict=_past(ratio - 1, rules.threshold), basis="threshold alone"))
    return _concluded(other, new.label, rules, changes, tests, warnings)


def _concluded(
    old: str,
    new: str,
    rules: Rules,
    changes: list[Change],
    tests: list[tuple[Change, Estimate, Record]],
    warnings: Counter[str],
) -> Comparison:
    suspects = []
    for (change, estimate, record), holds in zip(
        tests, significance.supported([test[1].p for test in tests]), strict=True
    ):
        verdict, (low, high) = _past(estimate.change, rules.threshold), estimate.interval
        looks_slower = verdict == REGRESSION or (change.change or 0) > rules.threshold
        if not holds or verdict == SAME:
            is_open = high > rules.threshold and (looks_slower or verdict == IMPROVEMENT)
            verdict = INCONCLUSIVE if is_open else SAME
        if change.verdict == INCONCLUSIVE and verdict != REGRESSION:
            verdict = INCONCLUSIVE
        changes.append(replace(change, verdict=verdict, change=estimate.change, interval=(low, high)))
        suspects += [record] if high > rules.threshold or verdict == INCONCLUSIVE else []
    judged = {change.metric if change.old is not None else "" for change in changes}
    if judged and (
        unjudged := [name for name in rules.metrics if name not in judged and not (name == "time" and tests)]
    ):
        raise InputError(f"--metric: no row has `{unjudged[0]}` on both sides, with a direction that is known")
    if alone := sum(change.basis == "threshold alone" and change.table in (STATS, LOAD) for change in changes):
        warnings["the threshold alone decides, since a side has no samples from several processes"] = alone
    changes.sort(
        key=lambda change: (VERDICTS.index(change.verdict), -abs(change.change or 0) * (change.verdict != SAME))
    )
    return Comparison(
        old, new, rules, changes, [f"{counted(n, 'row')}: {text}" for text, n in warnings.items()], suspects
    )


def _spelt_as(record: Record, other: Record) -> Record:
    """A CSV's columns are read in lower case."""
    names = {name.lower().replace(" ", ""): name for name in other.metrics}
    if all(names.get(name, name) == name for name in record.metrics):
        return record
    return replace(record, metrics={names.get(name, name): metric for name, metric in record.metrics.items()})


def _past(worsening: float, threshold: float) -> str:
    if abs(worsening) <= threshold or math.isclose(abs(worsening), threshold):
        return SAME
    return REGRESSION if worsening > 0 else IMPROVEMENT


def _obstacle(old: Record, new: Record, rules: Rules, warnings: Counter[str]) -> str:
    """Return why two rows' numbers do not mean the same. Lesser differences become warnings."""
    if old.measurement != new.measurement:
        return f"one is {old.measurement}, and the other {new.measurement}"
    facts = [{**record.machine, "device": record.tools.get("device", "")} for record in (old, new)]
    differences = {
        key: f"{facts[0][key]} against {facts[1][key]}"
        for key in (*_HARDWARE, "device", "host")
        if facts[0].get(key) and facts[1].get(key) and facts[0][key] != facts[1][key]
    }
    hardware = ", ".join(f"{key} {text}" for key, text in differences.items() if key != "host")
    if hardware and not old.is_accuracy and not (rules.across_machines or rules.across_targets):
        return f"different machines ({hardware}); --across-machines compares them anyway"
    if differences:
        warnings[f"measured on different machines ({hardware or 'host ' + differences['host']})"] += 1
    if old.threads and new.threads and old.threads != new.threads:
        warnings[f"{old.threads} against {new.threads} threads"] += 1
    if old.variables != new.variables:
        warnings["their loop variables differ"] += 1
    if len({record.details["content"] for record in (old, new) if "content" in record.details}) > 1:
        return f"different data: the samples of {new.details.get('dataset')} are not the baseline's"
    sets = [f"{record.details.get('dataset', '')} ({record.value('samples') or '?'} samples)" for record in (old, new)]
    return f"different data: {sets[0]} against {sets[1]}" if old.is_accuracy and sets[0] != sets[1] else ""


def _judged_metrics(old: Record, new: Record, rules: Rules, warnings: Counter[str]) -> Iterator[str]:
    for name, metric in old.metrics.items():
        if old.table == STATS:
            is_main = (
                name == "time" or (old.value("time") is None and name in ("p50", "throughput")) or name not in TIMINGS
            )
        elif old.table == LOAD:  # the tails of one run are too noisy for a threshold
            is_main = name in ("max_load", "success_rate") or (name in _OF_A_LEVEL and "max_load" not in old.metrics)
        else:
            is_main = name not in ("samples", "max_error") and not name.endswith(("_ci_low", "_ci_high", "_agreement"))
        if (is_main or name in rules.metrics) and metric.value is not None:
            if better(name, new.metrics.get(name, metric)):
                yield name
            else:
                warnings[f"`{name}` is not judged, since it is not known whether higher or lower is better"] += 1


def _plain_change(old: Record, new: Record, name: str, rules: Rules, obstacle: str) -> Change:
    a, b = old.metrics[name], new.metrics.get(name, Metric(None))
    change = Change(new.label, NOT_COMPARABLE, new.table, name, a.unit, a.value, b.value)
    if b.value is None:
        return replace(change, verdict=VANISHED, note=f"the new row has no {name}")
    if obstacle or a.unit.lower() != b.unit.lower():
        return replace(change, note=obstacle or f"one is in {a.unit}, and the other in {b.unit}")
    if name == new.main_metric and old.hits and old.hits.keys() == new.hits.keys():
        lost, gained = (
            [key for key, hit in new.hits.items() if hit is now and old.hits[key] is not now] for now in (False, True)
        )
        change = replace(change, lost=lost, gained=gained, basis=counted(len(new.hits), "sample"))
    if not a.value:
        is_worse = (b.value > 0) == (better(name, b) == LOWER)
        verdict = SAME if b.value == 0 else REGRESSION if is_worse else NOT_COMPARABLE
        return replace(change, verdict=verdict, note="the baseline is zero")
    share = (b.value - a.value) / abs(a.value)
    threshold = rules.accuracy_threshold if new.is_accuracy else rules.threshold
    verdict = _past(share if better(name, b) == LOWER else -share, threshold)
    return replace(change, verdict=verdict, change=share, basis=change.basis or "threshold alone")


def _timing_change(old: Record, new: Record, rules: Rules) -> tuple[Change, Estimate]:
    a, b = (statistics.median(record.repeats) for record in (old, new))
    basis = f"{len(old.repeats)} and {len(new.repeats)} processes"
    change = Change(new.label, SAME, STATS, "p50", "ms", a, b, b / a - 1, basis=basis)
    if significance.share_a_yardstick(old, new):
        usual = statistics.median(old.yardstick)
        if abs(drift := statistics.median(new.yardstick) / usual - 1) > 0.02:
            change = replace(
                change,
                note=f"allowing for the machine, which ran {abs(drift):.0%} {'slower' if drift > 0 else 'faster'}",
            )
        # That may be its neighbours, but also a new kernel or firmware, which may be just what is being tested.
        if min(b / a, min(new.yardstick) / usual) > 1 + rules.threshold:
            change = replace(
                change,
                verdict=INCONCLUSIVE,
                note=f"the machine itself ran {drift:.0%} slower, and never as fast as before",
            )
    return change, significance.unpaired(old, new)
