"""Lists a folder's files by a table with a `file_name` column, as Hugging Face's `metadata.csv` does."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tpu_bench.data.class_names import find_file
from tpu_bench.data.datasets import Dataset, Entry, in_folder
from tpu_bench.data.labels import MAX_LABEL, MAX_LABEL_FILE_BYTES
from tpu_bench.data.row_files import Row, has_named_values, read_rows
from tpu_bench.errors import InputError, Location, counted, suggestion
from tpu_bench.system.delimited import find_header
from tpu_bench.system.files import read_text
from tpu_bench.system.numerals import read_number
from tpu_bench.system.redaction import shorten

_TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_FILE_COLUMN = "file_name"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})([.,][0-9]+)?([eE][-+]?[0-9]+)?")  # so `007` is text


def listed_in_metadata(folder: Path, options: Mapping[str, Any]) -> Dataset:
    if not (table := options["source"].get("labels") or find_file(_TABLES, [folder])):
        raise InputError(f"`label_column` needs one of {', '.join(_TABLES)} here", Location(str(folder)))
    column, names = options["label_column"], {x.lower(): y for x, y in options.get("label_names", {}).items()}
    rows = read_rows(Path(table)) if has_named_values(Path(table)) else _csv_rows(str(table), column.lower())
    entries: dict[str, Entry] = {}
    for row in rows:
        if not (folder / (name := row.text(_FILE_COLUMN))).is_file():
            raise InputError(f"there is no file {name} in {folder}", row.where)
        entry = Entry(name, _label(row.value(column), names, row.where), row.where)
        if entries.setdefault(name, entry).label != entry.label:
            raise InputError(f"{name} has another label at {entries[name].where}", row.where)
    return in_folder(folder, list(entries.values()))


def _label(value: Any, names: Mapping[str, int], where: Location) -> Any:
    if names and isinstance(value, str):
        if value.lower() not in names:
            raise InputError(f"`label_names` lacks {value!r}{suggestion(value, names)}", where)
        return names[value.lower()]
    if isinstance(value, int) and abs(value) > MAX_LABEL:
        raise InputError(f"a label that is a whole number may be at most {MAX_LABEL:,}", where)
    try:
        return int(value) if isinstance(value, bool) else json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        raise InputError(f"the label must be numbers or text, not {shorten(repr(value), 60)}", where) from None


def _csv_rows(file: str, column: str) -> list[Row]:
    """The labels are numbers if all of them look so."""
    text = read_text(file, MAX_LABEL_FILE_BYTES)
    if not (header := find_header(text.split("\n"), lambda titles: _FILE_COLUMN in titles)):
        raise InputError(f"it needs a header with the column {_FILE_COLUMN}", Location(file, 1))
    titles, lines = [title.lower() for title in header.titles], list(header.rows(text, file))
    if not lines:
        raise InputError("it holds no row", Location(file))
    rows = []
    for line in lines:
        if len(line.cells) > len(titles):
            message = f"this line has {counted(len(line.cells), 'cell')}, but the header has {len(titles)}"
            raise InputError(f"{message}; quote a text that holds the separator", line.where)
        rows.append(Row(dict(zip(titles, line.cells, strict=False)), line.where))
    if all(_NUMBER.fullmatch(row.value(column)) for row in rows):
        numbers = [
            read_number(x.value(column), "the label", x.where, y.comma) for x, y in zip(rows, lines, strict=True)
        ]
        are_whole = all(number.is_integer() for number in numbers)
        for row, number in zip(rows, numbers, strict=True):
            row.values[column] = int(number) if are_whole else number
    return rows
