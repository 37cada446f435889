"""Tables for a terminal."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TextIO

from tpu_bench.report.tables import UNKNOWN, Row, cell, fed_in_brief, note_of, tables_of
from tpu_bench.results import metrics
from tpu_bench.results.metrics import COSTS
from tpu_bench.results.record import MEASURED, OK, STATS, Record

RED, GREEN, YELLOW = 31, 32, 33

_NUMBER = re.compile(rf"[-0-9.e+% ]*|{UNKNOWN}")
_ONLY_IN_FILES = frozenset(
    {"version", "cpu_usage", "batch", "rounds", "processes", "ci_high(ms)", "p90(ms)", "case", "note"}
)
_SHORT_TITLES = {
    "mac_utilization": "mac",
    "ddr_utilization": "ddr",
    "throughput(samples/s)": "samples/s",
    "peak_memory(MiB)": "MiB",
    "cmodel_estimated_time(ms)": "estimated(ms)",
    "cmodel_estimated_mac_utilization": "estimated mac",
    "cmodel_estimated_ddr_bandwidth": "estimated ddr",
    "ci_low(ms)": "95% interval of p50",
    "throughput(tokens/s)": "tokens/s",
    "request_rate(requests/s)": "requests/s",
    "goodput(requests/s)": "goodput",
    "fp32_agreement": "as FP32",
}


def paint(text: str, colour: int, stream: TextIO | None = None) -> str:
    wanted = (stream or sys.stderr).isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{colour}m{text}\x1b[0m" if wanted else text


def printable(text: str) -> str:
    """Control characters are spelt out, so that they neither act on a terminal nor break a file."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def aligned(rows: Sequence[Sequence[str]], numbers_right: bool = False) -> str:
    columns = list(zip(*rows, strict=True))
    widths = [max(map(len, column)) for column in columns]
    right = [numbers_right and all(map(_NUMBER.fullmatch, column[1:])) for column in columns]
    return "\n".join(
        "  ".join(
            text.rjust(width) if is_right else text.ljust(width)
            for text, width, is_right in zip(row, widths, right, strict=True)
        ).rstrip()
        for row in rows
    )


def results_text(records: Sequence[Record]) -> str:
    texts = []
    for table, rows in tables_of(map(_without_costs, records)).items():
        own = [record for record in records if record.table == table]
        texts.append(_side_by_side(own) if len({record.target for record in own}) > 1 else _table_text(rows))
    return "\n\n".join(texts)


def _without_costs(record: Record) -> Record:
    """They would double the table's width."""
    is_a_cost = COSTS.__contains__ if record.table == STATS else lambda _: False
    return replace(record, metrics={name: x for name, x in record.metrics.items() if x.declared or not is_a_cost(name)})


def _table_text(rows: list[Row]) -> str:
    """Leave out the columns that say nothing, and turn notes into footnotes."""
    for row in rows:
        for low in [column for column in row if column.endswith("_ci_low") and row[column] != UNKNOWN]:
            row[low] = f"{row[low].removesuffix('%')}-{row[low.replace('_ci_low', '_ci_high')]}"
        if row.get("ci_low(ms)", UNKNOWN) != UNKNOWN:
            row["ci_low(ms)"] += f"-{row['ci_high(ms)']}"
        row["ran_as"] = (
            UNKNOWN if all(other["ran_as"] in (other.get("prec"), UNKNOWN) for other in rows) else row["ran_as"]
        )
        row |= {"fed": printable(fed_in_brief(row["fed"]))} if "fed" in row else {}
    if "case" in rows[0]:
        rows = [
            {"name": row["name"] if "/" in row["name"] else row["case"], "prec": row["prec"], "shape": row["shape"]}
            | {k: v for k, v in row.items() if k != "name"}
            for row in rows
        ]
    columns = [
        column
        for column in rows[0]
        if column not in _ONLY_IN_FILES
        and not column.endswith(("_ci_high", "_p90(ms)", "gap_p50(ms)", "itl_p99(ms)"))
        and any(row[column] not in (UNKNOWN, OK, MEASURED, "") for row in rows)
        and (column != "threads" or len({row[column] for row in rows}) > 1)
    ]
    notes = _Footnotes()
    lines = [[*(_SHORT_TITLES.get(column, column.replace("_ci_low", " 95% interval")) for column in columns), ""]]
    lines += [[*(row[column] for column in columns), notes.mark(row["note"])] for row in rows]
    return "\n".join([aligned(lines, numbers_right=True), *notes.lines()])


def _side_by_side(records: Sequence[Record]) -> str:
    """One column a target, with each row's main metric."""
    targets = list(dict.fromkeys(record.target for record in records))
    grouped: dict[tuple[str, str, str, str], dict[str, Record]] = {}
    shapes = {record.name: record.shape for record in reversed(records) if record.shape}
    for record in records:
        # A row that was not measured does not know the shape that its model has.
        key = (record.title, record.prec, record.shape or shapes.get(record.name, ""), record.key.threads)
        grouped.setdefault(key, {})[record.target] = record

    notes = _Footnotes()
    lines = [["name", "prec", "shape", "threads", "dataset", "samples", "metric", *targets]]
    for key, by_target in grouped.items():
        best = next((record for record in by_target.values() if record.status == OK), next(iter(by_target.values())))
        metric = best.main_metric
        about = [best.details.get("dataset", ""), cell(best.metrics["samples"]) if "samples" in best.metrics else ""]
        about.append(metrics.column(metric, best.metrics[metric].unit) if metric in best.metrics else "")
        lines.append([*key, *about, *(_brief(by_target.get(target), metric, notes) for target in targets)])
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    return "\n".join([aligned(list(zip(*columns, strict=True))), *notes.lines()])


def _brief(record: Record | None, metric: str, notes: _Footnotes) -> str:
    if record is None:
        return "-"
    label = "" if record.measurement == MEASURED else f" ({record.measurement})"
    text = cell(record.metrics.get(metric)) + label if record.status == OK else record.status
    return f"{text} {notes.mark(note_of(record))}".strip()


class _Footnotes:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def mark(self, note: str) -> str:
        return f"[{self._numbers.setdefault(note, len(self._numbers) + 1)}]" if note else ""

    def lines(self) -> list[str]:
        return [f"[{number}] {note}" for note, number in self._numbers.items()]
