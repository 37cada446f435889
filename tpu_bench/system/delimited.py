"""The one CSV reader: splits text into cells, whichever of tabs, semicolons, commas and bars separates them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tpu_bench.errors import InputError, Location
from tpu_bench.system.numerals import Comma

# The first cell of a row that adds up the others.
TOTAL = re.compile(
    r"((grand |sub ?)?totals?|sum|summe|gesamt|\u5408\u8ba1|\u603b\u8ba1):?( ?\([^()]*\d[^()]*\))?", re.IGNORECASE
)
MAX_TITLE_LINES = 20  # above a header
_SAMPLE_LINES = 200
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')


class Line(NamedTuple):
    cells: list[str]  # stripped, and with no empty one at the end
    where: Location
    comma: Comma = Comma.UNKNOWN
    width: int = 0  # with the empty cells at the end


class Header(NamedTuple):
    titles: list[str]
    line: int
    separator: str

    def rows(self, text: str, file: str) -> Iterator[Line]:
        """Yield the lines below the header that are not blank."""
        return _lines("\n" * self.line + "".join(text.split("\n", self.line)[self.line :]), self.separator, file)


def find_header(lines: Iterable[str], is_header: Callable[[list[str]], bool]) -> Header | None:
    """Return the first line that passes `is_header` under any separator. `is_header` gets the titles in lower case."""
    for (number, line), separator in itertools.product(enumerate(itertools.islice(lines, MAX_TITLE_LINES), 1), ",;\t|"):
        with suppress(InputError):
            if is_header([title.lower() for title in split_line(line, separator)]):
                return Header(split_line(line, separator), number, separator)
    return None


def read_lines(text: str, file: str, is_data: Callable[[list[str]], bool] = lambda cells: True) -> list[Line]:
    """Read a table that may have no header. The separator is the one that gives most `is_data` lines of one width."""
    if text.startswith("sep=") and text[5:6] == "\n":  # Excel's own hint
        return list(_lines(text[5:], text[4], file))

    def fit(separator: str) -> int:
        widths: Counter[int] = Counter()
        with suppress(InputError):
            for line in itertools.islice(_lines(text, separator, file), _SAMPLE_LINES):
                widths[len(line.cells)] += len(line.cells) > 1 and is_data(line.cells)
        return max(widths.values(), default=0)

    return list(_lines(text, max("\t;,|", key=fit), file))


def split_line(line: str, separator: str) -> list[str]:
    return next(_split([line], separator, ""))[1]


def _lines(text: str, separator: str, file: str) -> Iterator[Line]:
    comma = Comma.in_table(text, separator)
    for number, cells in _split(io.StringIO(text), separator, file):
        width = len(cells)
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Line(cells, Location(file, number), comma, width)


def _split(lines: Iterable[str], separator: str, file: str) -> Iterator[tuple[int, list[str]]]:
    """Most tab-separated files know no quoting, so a lone quote in one must not swallow the lines after it."""
    if separator == "\t":
        for number, line in enumerate(lines, 1):
            cells = (cell.strip() for cell in line.split("\t"))
            yield number, [cell[1:-1].replace('""', '"').strip() if _QUOTED.fullmatch(cell) else cell for cell in cells]
        return
    trimmed = (line.rstrip(" \t\n") + "\n" for line in lines)
    reader, start = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for row in reader:
            yield start, [cell.strip() for cell in row]
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"this is not valid CSV: {error}; check its quotes", Location(file, start)) from None
