"""The columns of `stats.csv` and of the accuracy tables."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from tpu_bench.results.metrics import TIMINGS, amount_text
from tpu_bench.results.record import LOAD, MEASURED, OK, SHARE, STATS, Metric, Record
from tpu_bench.results.sampling import instability

UNKNOWN = "N/A"

Row = dict[str, str]

_ESTIMATES = {
    "cmodel_estimated_time(ms)": "estimated_time",
    "cmodel_estimated_mac_utilization": "estimated_mac_utilization",
    "cmodel_estimated_ddr_bandwidth": "estimated_ddr_utilization",
}
OVERVIEW_COLUMNS = ("name", "prec", "shape", "target", "metric", "value", "more", "note")
_IN_OVERVIEW = ("p50", "p99", "throughput", "peak_memory", "power")
_LAUNCH_PARTS = ("total", "npu", "core1", "core2", "cpu")
_DEVICE = {"power(W)": "power", "device_memory(MiB)": "device_memory"}
_OUR_TIMINGS = {
    "p50(ms)": "p50",
    "p90(ms)": "p90",
    "p99(ms)": "p99",
    "ci_low(ms)": "ci_low",
    "ci_high(ms)": "ci_high",
    "throughput(samples/s)": "throughput",
    "peak_memory(MiB)": "peak_memory",
    "batch": "batch",
    "rounds": "rounds",
    "processes": "processes",
}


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
        and (name in _IN_OVERVIEW or name not in TIMINGS)
        and "_ci_" not in name
        and not name.endswith("_p90")
    ]
    others += [f"{name} {text}" for name, text in record.details.items() if name not in ("version", "prec", "content")]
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


def launch_time_rows(records: Sequence[Record]) -> list[Row]:
    """`launch_time.csv`: the columns of `stats.csv` up to `gops`, then the parts of the launch time."""
    rows = []
    for record, row in zip(records, _timing_rows(records), strict=True):
        columns = list(row)[: list(row).index("gops") + 1]
        parts = {f"{part}_time": cell(record.metrics.get(f"launch_{part}")) for part in _LAUNCH_PARTS}
        rows.append({column: row[column] for column in columns} | parts)
    return rows


def tables_of(records: Iterable[Record]) -> dict[str, list[Row]]:
    by_table: dict[str, list[Record]] = {}
    for record in records:
        by_table.setdefault(record.table, []).append(record)
    return {
        table: {STATS: _timing_rows, LOAD: _load_rows}.get(table, _accuracy_rows)(rows)
        for table, rows in by_table.items()
    }


def _timing_rows(records: Sequence[Record]) -> list[Row]:
    """tpu-perf's columns, in its order; then ours."""
    variables = sorted({"prec"}.union(*(record.details for record in records)) - {"version", "threads"})
    estimates = _ESTIMATES if any("estimated_time" in record.metrics for record in records) else {}
    theirs = {"gops": "gops", "time(ms)": "time", "mac_utilization": "mac_utilization"}
    theirs |= {"ddr_utilization": "ddr_utilization", **estimates, "cpu_usage": "cpu_usage"}
    has_device = any("power" in record.metrics or "device_memory" in record.metrics for record in records)
    ours = _OUR_TIMINGS | (_DEVICE if has_device else {})
    further = _titles(records, leaving=TIMINGS)
    rows = []
    for record in records:
        first = {"name": record.name, "version": record.details.get("version", UNKNOWN)}
        last = {"shape": record.shape or UNKNOWN, **_cells(record, theirs), **_origin(record)}
        last |= _cells(record, ours) | {"threads": record.tools.get("threads") or record.threads or UNKNOWN}
        loop = {key: record.prec if key == "prec" else record.details.get(key, UNKNOWN) for key in variables}
        rows.append(
            _joined(
                _joined(first, loop, last, prefix="loop"), _cells(record, further), _verdict(record), prefix="metric"
            )
        )
    return rows


def _load_rows(records: Sequence[Record]) -> list[Row]:
    titles = _titles(records, leaving=())
    return [{"name": record.name} | _cells(record, titles) | _origin(record) | _verdict(record) for record in records]


def _accuracy_rows(records: Sequence[Record]) -> list[Row]:
    titles = _titles(records, leaving={"samples"})
    supporting = [name for name in titles if name.endswith(("_ci_low", "_ci_high", "_agreement"))]
    rows = []
    for record in records:
        scores = _cells(record, {title: name for title, name in titles.items() if name not in supporting})
        last = {"dataset": record.details.get("dataset", UNKNOWN)}
        last |= _cells(record, {name: name for name in ("samples", *supporting)})
        last |= {"case": record.case, "prec": record.prec, "shape": record.shape or UNKNOWN}
        rows.append(_joined({"name": record.name}, scores, last | _origin(record) | _verdict(record), prefix="harness"))
    return rows


def title(name: str, unit: str) -> str:
    return name if unit in ("", SHARE) else f"{name}({unit})"


def _titles(records: Sequence[Record], leaving: Collection[str]) -> dict[str, str]:
    """Return the metrics' names by their columns. One name in two units makes two columns."""
    metrics = (metric for record in records for metric in record.metrics.items())
    return {title(name, metric.unit): name for name, metric in metrics if name not in leaving}


def _cells(record: Record, metrics_by_column: Mapping[str, str]) -> Row:
    metrics = {column: (name, record.metrics.get(name)) for column, name in metrics_by_column.items()}
    return {
        column: UNKNOWN
        if metric and column.startswith(f"{name}(") and column != title(name, metric.unit)
        else cell(metric)
        for column, (name, metric) in metrics.items()
    }


def _origin(record: Record) -> Row:
    measurement = record.measurement if record.status == OK else UNKNOWN
    return {"target": record.target, "measurement": measurement, "ran_as": record.ran_as or UNKNOWN}


def note_of(record: Record) -> str:
    return record.noting(instability(record)).note


def _verdict(record: Record) -> Row:
    return {"status": record.status, "note": note_of(record)}


def _joined(first: Row, users: Row, last: Row, prefix: str) -> Row:
    """A user's column that has the name of one of ours gets a prefix, so that neither is lost."""
    renamed = {f"{prefix}.{name}" if name in first or name in last else name: text for name, text in users.items()}
    return first | renamed | last
