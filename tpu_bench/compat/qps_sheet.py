"""tpu-perf's spreadsheet of queries a second: one line for each model, one column for each precision and batch."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tpu_bench.errors import InputError, import_extra, warn
from tpu_bench.report.tables import UNKNOWN
from tpu_bench.results.record import ESTIMATED, SIMULATED
from tpu_bench.results.stats_file import StatsRow
from tpu_bench.system.files import atomic_write

_FLOAT_COLUMNS = {"FP32": "fp32", "FP16": "fp16", "BF16": "fp16"}
_INT8_COLUMNS = [f"int8 {batch}batch" for batch in (1, 4, 8, 16)]
_HEADER_ROW, _FIRST_QPS_COLUMN = 1, 3  # from 0


def write_sheet(path: Path, target: str, rows: Sequence[StatsRow], classes: Mapping[str, str], has_fp16: bool) -> None:
    """`classes` gives the top folder of each case, by its name."""
    columns = ["fp32", *(["fp16"] if has_fp16 else []), *_INT8_COLUMNS]
    stretches = (list(stretch) for _, stretch in itertools.groupby(rows, lambda row: row.cells["name"]))
    lines = [list(_line(same, columns, classes)) for stretch in stretches for same in _by_size(stretch)]
    options = {"strings_to_formulas": False, "strings_to_urls": False}
    with atomic_write(path) as partial, import_extra("xlsxwriter", "sophgo").Workbook(str(partial), options) as book:
        sheet = book.add_worksheet(target[:31])
        centred = book.add_format({"align": "center", "valign": "vcenter"})
        _write_headers(sheet, target, columns, centred)
        first = _HEADER_ROW + 2
        for net_class, group in itertools.groupby(lines, lambda line: line[0]):
            if (count := len(list(group))) > 1 and net_class:
                sheet.merge_range(first, 0, first + count - 1, 0, net_class, centred)
            first += count
        for number, line in enumerate(lines, _HEADER_ROW + 2):
            for column, value in enumerate(line):
                if value != "":
                    sheet.write(number, column, value, centred if column == 0 else None)
        sheet.autofit()


def _write_headers(sheet: Any, target: str, columns: Sequence[str], style: Any) -> None:
    after = _FIRST_QPS_COLUMN + len(columns)
    for column, title in (*enumerate(("NetClass", "NetName", "Shape")), (after, "Gops"), (after + 1, "Resource")):
        sheet.merge_range(_HEADER_ROW, column, _HEADER_ROW + 1, column, title, style)
    sheet.merge_range(_HEADER_ROW, _FIRST_QPS_COLUMN, _HEADER_ROW, after - 1, f"{target} Benchmark(qps)", style)
    sheet.write_row(_HEADER_ROW + 1, _FIRST_QPS_COLUMN, columns, style)


def _size(row: StatsRow) -> str:
    return ":".join("*".join(shape.lower().split("x")[1:]) for shape in row.cells["shape"].split(":"))


def _by_size(rows: Sequence[StatsRow]) -> list[list[StatsRow]]:
    """A model at two input sizes needs two lines. A failed row may have no size, and adds nothing."""
    groups: dict[str, list[StatsRow]] = {}
    for row in list(filter(_batch, rows)) or rows:
        groups.setdefault(_size(row), []).append(row)
    return list(groups.values())


def _line(rows: Sequence[StatsRow], columns: Sequence[str], classes: Mapping[str, str]) -> Iterator[str | float]:
    name = rows[0].cells["name"]
    yield classes.get(name) or classes.get(rows[0].case, "")
    yield name
    yield _size(rows[0])
    qps: dict[str, float] = {}
    # Where several rows fit one cell, the plainest wins: batch 1, FP16 before BF16, symmetric before not.
    for row in sorted(rows, key=lambda row: (_batch(row), row.cells["prec"].upper() not in ("FP16", "INT8"))):
        prec, batch, time = row.cells["prec"].upper(), _batch(row), row.number("time(ms)")
        column = _FLOAT_COLUMNS.get(prec) or (f"int8 {batch}batch" if prec.startswith("INT8") else "")
        if time is not None and time <= 0:
            raise InputError(f"`time(ms)` must be above 0, not {row.cells['time(ms)']}", row.where)
        if time and batch and column not in qps:
            if prec in _FLOAT_COLUMNS and batch > 1:
                warn(f"this {prec} row has a batch of {batch}, and the sheet counts each batch as one query", row.where)
            qps[column] = round(1000 * (1 if prec in _FLOAT_COLUMNS else batch) / time, 2)
    yield from (qps.get(column, UNKNOWN) for column in columns)
    yield min(filter(None, (row.number("gops") for row in rows)), default=UNKNOWN)
    yield ", ".join(sorted({row.cells.get("measurement", "").lower() for row in rows} & {ESTIMATED, SIMULATED}))


def _batch(row: StatsRow) -> int:
    return int(match[0]) if (match := re.match("[0-9]{1,9}", row.cells["shape"])) else 0
