"""Reads a `stats.csv`: ours or tpu-perf's, as written or as a spreadsheet saves it."""

from __future__ import annotations

import csv
import io
import itertools
import re
from pathlib import Path
from typing import NamedTuple

from tpu_bench.errors import InputError, Location
from tpu_bench.results.metrics import TIMINGS
from tpu_bench.results.record import MEASURED, OK, SHARE, STATS, Metric, Record
from tpu_bench.system.files import MIB, read_text
from tpu_bench.system.numerals import Comma, read_number

MAX_STATS_BYTES = 64 * MIB
_REQUIRED = ("name", "prec", "shape", "time(ms)")
_MAX_TITLE_LINES = 20
_WORDS = ("name", "version", "prec", "shape", "target", "measurement", "ran_as", "threads", "status", "note", "")
_NUMBERS = {
    **{f"{name}(ms)": (name, "ms") for name in ("time", "p50", "p90", "p99")},
    "throughput(samples/s)": ("throughput", "samples/s"),
    "peak_memory(mib)": ("peak_memory", "MiB"),
}


class StatsRow(NamedTuple):
    cells: dict[str, str]  # by lower-case column
    where: Location
    comma: Comma

    @property
    def case(self) -> str:
        """The row's name without the suffixes that cores, copies, nets and commands add."""
        return re.sub(r"(_core\d+)?(-parallel)?(/.*)?$", "", self.cells["name"], count=1)

    def number(self, column: str) -> float | None:
        """Return None for a cell that is empty, `N/A` or `nan`."""
        text = self.cells.get(column, "")
        if text.lower() in ("", "n/a", "#n/a", "-", "nan"):
            return None
        return read_number(text, f"`{column}`", self.where, self.comma)


def read_stats(path: Path) -> list[StatsRow]:
    lines = read_text(path, MAX_STATS_BYTES).split("\n")
    for start, delimiter in itertools.product(range(min(len(lines), _MAX_TITLE_LINES)), ",;\t|"):
        columns = [cell.strip().strip("\"'").lower().replace(" ", "") for cell in lines[start].split(delimiter)]
        if set(_REQUIRED) <= set(columns):
            return _rows(path, columns, "\n".join(lines[start + 1 :]), delimiter, start + 1)
    raise InputError(f"no line has the columns {', '.join(_REQUIRED)}; is this a stats.csv?", Location(str(path), 1))


def read_records(path: Path) -> list[Record]:
    return list(map(_record, read_stats(path)))


def _record(row: StatsRow) -> Record:
    cells = {column: text for column, text in row.cells.items() if text.upper() not in ("", "N/A")}
    metrics = {
        name: Metric(row.number(column), unit) for column, (name, unit) in _NUMBERS.items() if column in row.cells
    }
    # Of the other columns, a loop's variables stand before the shape, and a command case's own metrics after it.
    others = [x for x in cells if x.partition("(")[0] not in {*_WORDS, *TIMINGS} and not x.startswith("cmodel_")]
    before_shape = set(itertools.takewhile(lambda column: column != "shape", row.cells))
    for column in others:
        if column not in before_shape and re.fullmatch(r"[-+]?[0-9][-+0-9.,e' ]*%?|nan|-?inf", cells[column].lower()):
            name, _, unit = column.removeprefix("metric.").removesuffix(")").partition("(")
            value = read_number(cells[column].rstrip("%"), f"`{column}`", row.where, row.comma)
            metrics[name] = Metric(value / 100, SHARE) if cells[column].endswith("%") else Metric(value, unit)
    if (metrics["time"].value or 0) < 0:
        raise InputError(f"`time(ms)` cannot be {cells['time(ms)']}", row.where)
    details = {column.removeprefix("loop."): cells[column] for column in others if column in before_shape}
    has_time = any(metric.value is not None for metric in metrics.values())
    return Record(
        STATS,
        row.cells["name"],
        row.case,
        cells.get("target", ""),
        row.cells["prec"],
        cells.get("shape", ""),
        measurement=cells.get("measurement", MEASURED).lower(),
        status=cells.get("status", OK if has_time else "failed").lower(),
        note=cells.get("note", ""),
        metrics=metrics,
        details=details,
        tools={"threads": cells["threads"]} if "threads" in cells else {},
    )


def _rows(path: Path, columns: list[str], text: str, delimiter: str, lines_before: int) -> list[StatsRow]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, comma = [], Comma.in_table(text, delimiter)
    try:
        for cells in reader:
            where = Location(str(path), lines_before + reader.line_num)
            # The apostrophe is what keeps a name such as =A1 from being a formula.
            named = dict(zip(columns, (re.sub(r"^'(?=[-=+@])", "", cell.strip()) for cell in cells), strict=False))
            if any(cell.strip() for cell in cells[len(columns) :]):
                raise InputError(f"this line has {len(cells)} cells, but there are {len(columns)} columns", where)
            # Blank lines, repeated headers and totals have no precision.
            if named.get("prec", "?" if len(cells) > 1 else "").lower() not in ("", "prec"):
                if missing := [column for column in _REQUIRED if column not in named]:
                    raise InputError(f"this line ends before the column `{missing[0]}`", where)
                rows.append(StatsRow(named, where, comma))
    except csv.Error as error:
        raise InputError(
            f"this is not valid CSV: {error}", Location(str(path), lines_before + reader.line_num)
        ) from None
    return rows
