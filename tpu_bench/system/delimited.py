"""Splits text into cells, whichever of tabs, commas and semicolons separates them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tpu_bench.errors import InputError, Location
from tpu_bench.system.numerals import Comma

_SEPARATORS = "\t;,|"
_LINES_TO_JUDGE_BY = 200
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')


class Line(NamedTuple):
    cells: list[str]  # stripped, and with no empty one at the end
    where: Location
    comma: Comma = Comma.UNKNOWN


def read_lines(text: str, file: str, is_data: Callable[[list[str]], bool] = lambda cells: True) -> list[Line]:
    """Return the lines that are not blank. The separator is the one that gives most `is_data` lines of one width."""
    if text.startswith("sep=") and text[5:6] == "\n":  # Excel's own hint
        return list(_split(text[5:], text[4], file))

    def fit(separator: str) -> int:
        widths: Counter[int] = Counter()
        try:
            for line in itertools.islice(_split(text, separator, file), _LINES_TO_JUDGE_BY):
                widths[len(line.cells)] += len(line.cells) > 1 and is_data(line.cells)
        except InputError:
            pass
        return max(widths.values(), default=0)

    return list(_split(text, max(_SEPARATORS, key=fit), file))


def _split(text: str, separator: str, file: str) -> Iterator[Line]:
    comma = Comma.in_table(text, separator)
    for number, cells in _tabbed(text) if separator == "\t" else _separated(text, separator, file):
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Line(cells, Location(file, number), comma)


def _tabbed(text: str) -> Iterator[tuple[int, list[str]]]:
    """Most such files know no quoting, and a lone quote in one must not swallow the lines after it."""
    for number, line in enumerate(io.StringIO(text), 1):
        cells = line.rstrip("\n").split("\t")
        yield number, [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]


def _separated(text: str, separator: str, file: str) -> Iterator[tuple[int, list[str]]]:
    trimmed = (line.rstrip(" \t\n") + "\n" for line in io.StringIO(text))
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"this is not valid CSV: {error}; check its quotes", Location(file, start)) from None
