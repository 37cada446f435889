"""Writes tables as CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from tpu_bench.report.tables import Row
from tpu_bench.system.files import write_text

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_HARMLESS = re.compile(r"-|[-+]?[0-9.]+(e[-+]?[0-9]+)?%?")


def write_csv(path: Path, rows: Sequence[Row]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, cells) for cells in (rows[0], *(row.values() for row in rows)))
    write_text(path, text.getvalue())


def _as_text(cell: str) -> str:
    """A spreadsheet would run `=CMD()`; after an apostrophe it is text."""
    return f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell
