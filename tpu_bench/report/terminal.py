"""Tables for a terminal."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from tpu_bench.report.tables import UNKNOWN, Row, tables_of
from tpu_bench.results.record import MEASURED, OK, Record

RED, GREEN, YELLOW = 31, 32, 33

_NUMBER = re.compile(rf"[-0-9.e+% ]*|{UNKNOWN}")
_ONLY_IN_FILES = frozenset({"version", "cpu_usage", "batch", "rounds", "p90(ms)", "case", "note", "top1_ci_high"})
_SHORT_TITLES = {
    "mac_utilization": "mac",
    "ddr_utilization": "ddr",
    "throughput(samples/s)": "samples/s",
    "peak_memory(MiB)": "MiB",
    "cmodel_estimated_time(ms)": "estimated(ms)",
    "cmodel_estimated_mac_utilization": "estimated mac",
    "cmodel_estimated_ddr_bandwidth": "estimated ddr",
    "top1_ci_low": "top1 95% interval",
    "fp32_agreement": "as FP32",
}


def paint(text: str, colour: int, stream: TextIO | None = None) -> str:
    wanted = (stream or sys.stderr).isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{colour}m{text}\x1b[0m" if wanted else text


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


def results_text(records: Iterable[Record]) -> str:
    return "\n\n".join(map(_table_text, tables_of(records).values()))


def _table_text(rows: list[Row]) -> str:
    """Leave out the columns that say nothing, and turn notes into footnotes."""
    notes = {note: number for number, note in enumerate(dict.fromkeys(filter(None, (row["note"] for row in rows))), 1)}
    for row in rows:
        if row.get("top1_ci_low", UNKNOWN) != UNKNOWN:
            row["top1_ci_low"] = f"{row['top1_ci_low'][:-1]}-{row['top1_ci_high']}"
    if "case" in rows[0]:
        rows = [
            {"name": row["case"], "prec": row["prec"], "shape": row["shape"]}
            | {k: v for k, v in row.items() if k != "name"}
            for row in rows
        ]
    columns = [
        column
        for column in rows[0]
        if column not in _ONLY_IN_FILES and any(row[column] not in (UNKNOWN, OK, MEASURED) for row in rows)
    ]
    lines = [[*(_SHORT_TITLES.get(column, column) for column in columns), ""]]
    lines += [[*(row[column] for column in columns), f"[{notes[row['note']]}]" if row["note"] else ""] for row in rows]
    return "\n".join([aligned(lines, numbers_right=True), *(f"[{number}] {note}" for note, number in notes.items())])
