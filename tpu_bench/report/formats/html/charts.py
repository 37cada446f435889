"""The numbers behind the page's charts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tpu_bench.errors import warn
from tpu_bench.report.findings import Findings
from tpu_bench.results.owed import Rules
from tpu_bench.results.record import LOAD, MEASURED, OK, SHARE, STATS, Record
from tpu_bench.results.run import DamagedRun, Run
from tpu_bench.verdict.step_changes import step_changes

MOST_RUNS = 1000  # of history in the trends
MOST_COST_POINTS = 200_000  # in all, so that a large zoo's page stays small
_POINTS_OF_A_DISTRIBUTION, _MOST_SPANS = 101, 5000


def chart_data(findings: Findings) -> dict[str, Any]:
    records = [record for record in findings.side.records if record.status == OK]
    runs = _runs_up_to(findings)
    return {
        "tradeoff": list(_tradeoff(records)),
        "runs": [{"id": run.id, "started": run.started[:19]} for run in runs],
        "trends": _trends(findings, records, runs),
        "distributions": _distributions(records),
        "curves": _curves(records),
        "load": _load(records),
        "roofline": list(_roofline(records, findings.side.runs)),
        "timelines": {
            stage: sorted(spans, key=lambda span: -span["seconds"])[:_MOST_SPANS]
            for stage, spans in findings.timelines.items()
        },
    }


def _brief(value: float) -> float:
    return float(f"{value:.5g}")


def _name(record: Record) -> str:
    return record.label + ("" if record.measurement == MEASURED else f" ({record.measurement})")


def _tradeoff(records: Sequence[Record]) -> Iterator[dict[str, Any]]:
    timings = defaultdict(list)
    for record in records:
        if record.table == STATS and record.value("time"):
            timings[record.case, record.target, record.prec].append(record)
    for record in (record for record in records if record.is_accuracy and record.value(record.main_metric) is not None):
        score = record.metrics[record.main_metric]
        title = record.main_metric + (" (%)" if score.unit == SHARE else "")
        for timing in timings[record.case, record.target, record.prec]:
            if record.shape in ("", timing.shape):
                labels = sorted({each.measurement for each in (record, timing)} - {MEASURED})
                yield {
                    "model": record.case,
                    "prec": record.prec + "".join(f" ({label})" for label in labels),
                    "target": record.target,
                    "ms": _brief(timing.value("time") or 0),
                    "score": _brief((score.value or 0) * (100 if score.unit == SHARE else 1)),
                    "metric": f"{title} on {record.details.get('dataset', 'its data')}",
                }


def _runs_up_to(findings: Findings) -> list[Run]:
    runs, own = findings.history.around(findings.side.runs), {run.id for run in findings.side.runs}
    end = max((place + 1 for place, run in enumerate(runs) if run.id in own), default=0)
    return [run for run in runs[:end] if not run.damage][-MOST_RUNS:]


def _trends(findings: Findings, records: Sequence[Record], runs: Sequence[Run]) -> list[dict[str, Any]]:
    """The rows that got worse come first, then the lines with a step in their past, and steady costs last."""
    rules = findings.comparison.rules if findings.comparison else Rules()
    rank = {
        (change.table, change.row): number for number, change in reversed(list(enumerate(findings.notable_changes)))
    }
    trends = []
    for record, name, points in _lines(records, runs):
        unit, is_cost = record.metrics[name].unit, name != record.trend_metric
        steps = step_changes(list(points.values()), rules.accuracy_threshold if record.is_accuracy else rules.threshold)
        trend = {
            "name": f"{_name(record)}: {name}",
            "unit": "%" if unit == SHARE else unit,
            "runs": list(points),
            "values": [_brief(value * (100 if unit == SHARE else 1)) for value in points.values()],
            "steps": [{"at": at, "change": f"{change:+.1%}"} for at, change in steps],
        }
        place = None if is_cost else rank.get((record.table, record.label))
        trends.append(((len(findings.changes) + (not steps) if place is None else place, is_cost), trend))
    return [trend for _, trend in sorted(trends, key=lambda ranked: ranked[0])]


def _lines(records: Sequence[Record], runs: Sequence[Run]) -> Iterator[tuple[Record, str, dict[int, float]]]:
    """Yield each row and metric that has a past, with its values by the run's place."""
    mains: dict[str, dict[int, float]] = {record.series: {} for record in records}
    costs: dict[tuple[str, str], dict[int, float]] = {(x.series, name): {} for x in records for name in x.costs}
    first_with_costs = len(runs) - max(2, MOST_COST_POINTS // len(costs)) if costs else len(runs)
    for index, run in enumerate(runs):
        try:
            for series, value in run.trend().items():
                mains.get(series, {})[index] = value
            for series, values in run.costs().items() if index >= first_with_costs else ():
                for name, value in values.items():
                    costs.get((series, name), {})[index] = value
        except DamagedRun as error:
            warn(f"{error.message}; the run is left out of the trends", error.where)
    for record in records:
        lines = {record.trend_metric: mains[record.series]} | {x: costs[record.series, x] for x in record.costs}
        yield from ((record, name, points) for name, points in lines.items() if len(points) > 1)


def _distributions(records: Sequence[Record]) -> list[dict[str, Any]]:
    found = []
    for record in records:
        if len(rounds := [value for each in record.samples for value in each]) > 1:
            points = list(map(_brief, np.quantile(rounds, np.linspace(0, 1, _POINTS_OF_A_DISTRIBUTION))))
            found.append({"name": _name(record), "model": record.case, "rounds": len(rounds), "ms": points})
    return found


def _curves(records: Sequence[Record]) -> list[dict[str, Any]]:
    """The standalone run's curve and the trainers' share a chart."""
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for record in (record for record in records if record.table != LOAD):
        for title, points in record.curves.items():
            found[f"{record.label}: {title.partition(', ')[0]}"][title] = [list(map(_brief, point)) for point in points]
    return [{"name": name, "lines": lines} for name, lines in found.items()]


def _load(records: Sequence[Record]) -> list[dict[str, Any]]:
    """One point for each level of load. Of a search, only the median response time of each is kept."""
    points = []
    for record in (row for row in records if row.table == LOAD):
        case = " ".join([record.case, record.target, *[f"({record.measurement})"] * (record.measurement != MEASURED)])
        if "search" in record.curves:
            points += [
                {"case": case, "level": "", "throughput": x, "response time": y} for x, y in record.curves["search"]
            ]
        elif (throughput := record.value("throughput")) is not None:
            latencies = {
                "response time": "response_time_p50",
                "response time p99": "response_time_p99",
                "TTFT": "ttft_p50",
                "TTFT p99": "ttft_p99",
            }
            level = {"case": case, "level": record.name.rpartition("/")[2], "throughput": throughput}
            points.append(level | {title: record.value(name) for title, name in latencies.items()})
    return points


def _roofline(records: Sequence[Record], runs: Sequence[Run]) -> Iterator[dict[str, Any]]:
    peaks = {target: peak for run in runs for target, peak in run.about.get("peaks", {}).items()}
    for record in records:
        gops, milliseconds, share = (record.value(name) for name in ("gops", "time", "mac_utilization"))
        traffic, bandwidth = (
            record.value("traffic") or record.value("least_traffic"),
            peaks[record.target]["bandwidth"] if record.target in peaks else None,
        )
        if gops and milliseconds and share and traffic and bandwidth:
            yield {
                "name": _name(record) + ("" if record.value("traffic") else " (traffic estimated from the weights)"),
                "roof": f"{record.target} {record.prec}",
                "intensity": _brief(gops * 1e9 / (traffic * 2**20)),
                "tops": _brief(gops / milliseconds),
                "peak": _brief(gops / milliseconds / share),
                "bandwidth": bandwidth * 2**30 / 1e12,
            }
