"""The columns of `stats.csv` and of the accuracy tables."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tpu_bench.results.group_results import GroupResults
from tpu_bench.results.metrics import COSTS, TIMINGS, amount_text, column, timing_column
from tpu_bench.results.record import FAILED, LOAD, MEASURED, OK, SHARE, STATS, Metric, Record
from tpu_bench.results.sampling import instability

UNKNOWN = "N/A"

Row = dict[str, str]

OVERVIEW_COLUMNS = ("name", "prec", "shape", "target", "metric", "value", "more", "note")
_IN_OVERVIEW = ("p50", "p99", "throughput", "peak_memory", "power")
_ESTIMATES = ("estimated_time", "estimated_mac_utilization", "estimated_ddr_utilization")
_DEVICE = ("power", "device_memory")
_OUR_TIMINGS = ("p50", "p90", "p99", "ci_low", "ci_high", "throughput", "peak_memory", "batch", "rounds", "processes")


def cell(metric: Metric | None) -> str:
    """tpu-perf's number formats."""
    if metric and metric.text:
        return metric.text
    if metric is None or metric.value is None:
        return UNKNOWN
    if metric.unit == SHARE:
        return f"{metric.value:.2%}"
    if isinstance(metric.value, int) and not metric.unit:
        return str(metric.value)
    return f"{metric.value:.3f}" if abs(metric.value) > 0.1 else f"{metric.value:.3e}"


def overview_cells(record: Record) -> list[str]:
    """Any table's row in brief: its main metric, and the others in words."""
    main = record.metrics.get(record.main_metric, Metric(None))
    value = (
        record.status
        if record.status != OK
        else main.text or (UNKNOWN if main.value is None else amount_text(main.value, main.unit))
    )
    value += f" ({record.measurement})" if record.status == OK and record.measurement != MEASURED else ""
    others = [
        f"{name} {metric.text or amount_text(metric.value, metric.unit)}"
        for name, metric in record.metrics.items()
        if metric.value is not None
        and name != record.main_metric
        and (name in _IN_OVERVIEW or (name not in TIMINGS and (metric.declared or name not in COSTS)))
        and "_ci_" not in name
        and not name.endswith("_p90")
    ]
    others += [f"{name} {text}" for name, text in record.details.items() if name not in ("version", "prec", "content")]
    others += [f"fed {fed_in_brief(record.fed)}"] if record.fed else []
    return [
        record.title,
        record.prec,
        record.shape,
        record.target,
        record.main_metric * (record.status == OK),
        value,
        ", ".join(others),
        note_of(record),
    ]


def fed_in_brief(fed: str) -> str:
    """Return only the kinds, as in `samples + given`."""
    return " + ".join(dict.fromkeys(re.findall("(?:^|; )(samples|given|noise|made up|no data): ", fed))) or fed


def record_json(record: Record) -> dict[str, Any]:
    """A row's packed `answers` serve only comparisons."""
    return {name: value for name, value in record.to_json().items() if name != "answers"}


def with_broken_rows(groups: Sequence[GroupResults], records: Sequence[Record]) -> list[Record]:
    """A case that could not even be planned must not just vanish from a table."""
    rows = list(records)
    for group in (group for group in groups if group.broken):
        for table in dict.fromkeys(row.table for row in group.records) or ([STATS] if group.stage == "run" else []):
            rows += (Record(table, x.name, x.name, UNKNOWN, UNKNOWN, status=FAILED, note=x.text) for x in group.broken)
    return rows


def tables_of(records: Iterable[Record]) -> dict[str, list[Row]]:
    by_table: dict[str, list[Record]] = {}
    for record in records:
        by_table.setdefault(record.table, []).append(record)
    return {
        table: {STATS: timing_rows, LOAD: _load_rows}.get(table, _accuracy_rows)(rows)
        for table, rows in by_table.items()
    }


def timing_rows(records: Sequence[Record]) -> list[Row]:
    """tpu-perf's columns, in its order; then ours."""
    variables = sorted({"prec"}.union(*(record.details for record in records)) - {"version", "threads"})
    found = {name for record in records for name in record.metrics}
    estimates, device = (() if found.isdisjoint(names) else names for names in (_ESTIMATES, _DEVICE))
    theirs = {
        timing_column(x): x for x in ("gops", "time", "mac_utilization", "ddr_utilization", *estimates, "cpu_usage")
    }
    ours = {timing_column(name): name for name in (*_OUR_TIMINGS, *device)}
    declared = {name for record in records for name, metric in record.metrics.items() if metric.declared}
    further = _titles(records, leaving=TIMINGS)
    # Programs may count on the places of the older columns.
    costs = {title: further.pop(title) for title, name in list(further.items()) if name in COSTS.keys() - declared}
    is_fed = any(record.fed for record in records)
    rows = []
    for record in records:
        end = _status(record) | ({"fed": record.fed or UNKNOWN} if is_fed else {}) | _cells(record, costs)
        first = {"name": record.name, "version": record.details.get("version", UNKNOWN)}
        last = {"shape": record.shape or UNKNOWN, **_cells(record, theirs), **_origin(record)}
        last |= _cells(record, ours) | {"threads": record.tools.get("threads") or record.threads or UNKNOWN}
        loop = {key: record.prec if key == "prec" else record.details.get(key, UNKNOWN) for key in variables}
        rows.append(_joined(_joined(first, loop, last, prefix="loop"), _cells(record, further), end, prefix="metric"))
    return rows


def _load_rows(records: Sequence[Record]) -> list[Row]:
    titles = _titles(records, leaving=())
    return [{"name": record.name} | _cells(record, titles) | _origin(record) | _status(record) for record in records]


def _accuracy_rows(records: Sequence[Record]) -> list[Row]:
    titles = _titles(records, leaving={"samples"})
    supporting = [name for name in titles if name.endswith(("_ci_low", "_ci_high", "_agreement"))]
    rows = []
    for record in records:
        scores = _cells(record, {title: name for title, name in titles.items() if name not in supporting})
        last = {"dataset": record.details.get("dataset", UNKNOWN)}
        last |= _cells(record, {name: name for name in ("samples", *supporting)})
        last |= {"case": record.case, "prec": record.prec, "shape": record.shape or UNKNOWN}
        rows.append(_joined({"name": record.name}, scores, last | _origin(record) | _status(record), prefix="harness"))
    return rows


def _titles(records: Sequence[Record], leaving: Collection[str]) -> dict[str, str]:
    """Return the metrics' names by their columns. One name in two units makes two columns."""
    metrics = (metric for record in records for metric in record.metrics.items())
    return {column(name, metric.unit): name for name, metric in metrics if name not in leaving}


def _cells(record: Record, metrics_by_column: Mapping[str, str]) -> Row:
    cells = {}
    for title, name in metrics_by_column.items():
        metric = record.metrics.get(name)
        is_in_another_unit = metric and title.startswith(f"{name}(") and title != column(name, metric.unit)
        cells[title] = UNKNOWN if is_in_another_unit else cell(metric)
    return cells


def _origin(record: Record) -> Row:
    measurement = record.measurement if record.status == OK else UNKNOWN
    return {"target": record.target, "measurement": measurement, "ran_as": record.ran_as or UNKNOWN}


def note_of(record: Record) -> str:
    return record.noting(instability(record)).note


def _status(record: Record) -> Row:
    return {"status": record.status, "note": note_of(record)}


def _joined(first: Row, users: Row, last: Row, prefix: str) -> Row:
    """A user's column that has the name of one of ours gets a prefix, so that neither is lost."""
    renamed = {f"{prefix}.{name}" if name in first or name in last else name: text for name, text in users.items()}
    return first | renamed | last
