"""Reads a table of sentences with their labels, as people save it."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tpu_bench.data.datasets import Dataset, Entry, wheel_members
from tpu_bench.data.labels import MAX_LABEL, MAX_LABEL_FILE_BYTES
from tpu_bench.data.row_files import has_named_values, read_rows
from tpu_bench.errors import InputError, Location, counted, suggestion
from tpu_bench.system.delimited import TOTAL, Line, read_lines
from tpu_bench.system.files import as_text, read_text
from tpu_bench.system.numerals import Comma, read_number

_DELIMITED = (".tsv", ".csv", ".txt")
_ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e|notice|copying)\b", re.IGNORECASE)
_FASTTEXT = re.compile(r"__label__(\S+)\s+(.*)")
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+(e[-+]?[0-9]+)?", re.IGNORECASE)
_TEXT_TITLE = re.compile(r"(text|sentence|review|word|question|content|comment|s)[ _]?[12ab]?", re.IGNORECASE)
_LABEL_TITLE = re.compile(r"(gold[ _])?(label|class|target|sentiment|score|similarity([ _]score)?|y)", re.IGNORECASE)


def open_texts(location: Path, options: Mapping[str, Any], sentences: int) -> Dataset:
    """One sentence is labelled with a class, and a pair with a score."""
    totals: list[int] = []
    if "wheel" in options["source"]:
        members, read = wheel_members(location, options["source"]["members"])
        origin, name = location, _only(members, location)
        rows = read_table(as_text(read(name), origin / name), str(origin / name), options, sentences, totals.append)
    elif has_named_values(file := only_table(location, preferred=_DELIMITED)):
        origin, name, rows = file.parent, file.name, _read_named(file, options, sentences)
    else:
        origin, name = file.parent, file.name
        rows = read_table(read_text(file, MAX_LABEL_FILE_BYTES), str(file), options, sentences, totals.append)
    notes = [f"{name}:{', '.join(map(str, totals[:5]))}: {counted(len(totals), 'total')} left out"]
    contents = {f"{name}:{where.line}": json.dumps(texts).encode() for texts, _, where in rows}
    entries = [Entry(f"{name}:{where.line}", label, where) for _, label, where in rows]
    return Dataset(origin, entries, contents.__getitem__, {"notes": notes} if totals else {})


def only_table(location: Path, preferred: Sequence[str] = ()) -> Path:
    """In a folder, a file with a `preferred` suffix is taken whatever the others are."""
    if not location.is_dir():
        return location
    files = [file for file in location.glob("[!.]*") if not _ABOUT_THE_DATA.match(file.name)]
    tables = [file for file in files if file.suffix.lower() in _DELIMITED or has_named_values(file)]
    chosen = [file for file in tables if file.suffix.lower() in preferred] or tables
    return location / _only([file.name for file in chosen], location)


def _only(names: Sequence[str], location: Path) -> str:
    if len(names) != 1:
        found = (
            f"it holds {', '.join(sorted(names)[:5])}"
            if names
            else "found no .tsv, .csv, .txt, .jsonl or .parquet file here"
        )
        raise InputError(f"{found}; name the one file to read", Location(str(location)))
    return names[0]


def _read_named(file: Path, options: Mapping[str, Any], sentences: int) -> list[tuple[list[str], Any, Location]]:
    """Such a file has no totals and no lines of titles, so every row is a sample."""
    rows, names = read_rows(file), {name.lower(): number for name, number in options.get("label_names", {}).items()}
    titles = list(dict.fromkeys(title for row in rows for title in row.values))
    cells = ([row.values.get(title) for title in titles] for row in rows)
    lines = [
        Line([str(int(x) if isinstance(x, bool) else x) for x in each], row.where)
        for each, row in zip(cells, rows, strict=True)
    ]
    text_columns, label_column = _columns(
        Line(titles, Location(str(file))), lines, options, sentences, partial(_is_label, names)
    )
    table = []
    for row, line in zip(rows, lines, strict=True):
        if not all(texts := [row.text(titles[column]).strip() for column in text_columns]):
            raise InputError("this line has no text", row.where)
        row.value(titles[label_column])
        table.append((texts, _label(line.cells[label_column], names, sentences, row.where), row.where))
    return table


def _is_label(names: Mapping[str, int], cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or cell.lower() in names


def read_table(
    text: str, file: str, options: Mapping[str, Any], sentences: int, on_total: Callable[[int], None] = lambda _: None
) -> list[tuple[list[str], Any, Location]]:
    """`on_total` is given the number of each line that is left out as a total."""
    names = {name.lower(): number for name, number in options.get("label_names", {}).items()}
    is_label = partial(_is_label, names)
    lines = _fasttext_lines(text, file) or read_lines(text, file, is_data=lambda cells: any(map(is_label, cells)))
    start = next((index for index, line in enumerate(lines) if any(map(is_label, line.cells))), None)
    if start is None:
        message = "no line has a number for its label; if the labels are words, give `label_names`"
        raise InputError(message, lines[-1].where if lines else Location(file))
    header, rows = _split_off_header(lines, start, options)
    rows = [x for x in rows if not (x.cells[0].startswith("#") and len(x.cells) == 1)]
    totals = {id(x) for x in rows[1:] if any(TOTAL.fullmatch(cell) and not is_label(cell) for cell in x.cells)}
    plain = [row for row in rows if id(row) not in totals]
    text_columns, label_column = _columns(header, plain, options, sentences, is_label)
    totals -= {id(x) for x in rows if id(x) in totals and _is_a_sample(x, plain, text_columns, label_column)}
    for total in (row for row in rows if id(row) in totals):
        on_total(total.where.line)
    rows = [row for row in rows if id(row) not in totals]
    width = Counter(len(row.cells) for row in ([header] if header else rows)).most_common(1)[0][0]

    table = []
    for row in rows:
        if header and row.cells == header.cells:
            continue
        if not max(label_column, *text_columns) < len(row.cells) <= width:
            message = f"this line has {counted(len(row.cells), 'cell')}, but the others have {width}"
            hint = "; quote a text that holds the separator" if len(row.cells) > width else ""
            raise InputError(message + hint, row.where)
        if not all(texts := [row.cells[column] for column in text_columns]):
            raise InputError("this line has no text", row.where)
        table.append((texts, _label(row.cells[label_column], names, sentences, row.where), row.where))
    return table


def _is_a_sample(total: Line, rows: list[Line], text_columns: list[int], label_column: int) -> bool:
    """A line's `Total` may be its text. Then it has every cell, and a label that is no sum or count."""

    def cell(line: Line, column: int) -> str:
        return line.cells[column] if column < len(line.cells) else ""

    def number(line: Line) -> float:
        return float(label.replace(",", ".")) if _NUMBER.fullmatch(label := cell(line, label_column)) else 0

    if TOTAL.fullmatch(total.cells[0]) and 0 not in (*text_columns, label_column):
        return False
    if not all(cell(total, column) for column in (*text_columns, label_column)):
        return False
    if any(re.match(r"(grand |sub ?)total|.*\d", each, re.IGNORECASE) for each in total.cells if TOTAL.fullmatch(each)):
        return False
    is_text = any(TOTAL.fullmatch(cell(total, column)) for column in text_columns)
    if not is_text or len(text_columns) > 1 or not _NUMBER.fullmatch(cell(total, label_column)):
        return True
    return number(total) <= max(map(number, rows)) and not 0 < number(total) == sum(map(number, rows))


def _fasttext_lines(text: str, file: str) -> list[Line]:
    if not text.lstrip().startswith("__label__"):
        return []
    written = ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip())
    return [
        Line([match[2], match[1]] if (match := _FASTTEXT.fullmatch(line)) else [line], Location(file, number))
        for number, line in written
    ]


def _split_off_header(lines: list[Line], start: int, options: Mapping[str, Any]) -> tuple[Line | None, list[Line]]:
    """Before the first label there may be titles, comments and a header. Anything else is a row with a bad label."""
    header, strays = None, []
    for line in lines[:start]:
        if line.cells[0].startswith("#") or (len(line.cells) == 1 and not header and line.cells[0].count('"') % 2 == 0):
            continue
        is_titled = any(title.fullmatch(cell) for title in (_LABEL_TITLE, _TEXT_TITLE) for cell in line.cells)
        is_words = all(re.fullmatch(r"[^\W\d]\w*", cell) for cell in line.cells)
        if header is None and len(line.cells) > 1 and ("label_column" in options or is_titled or is_words):
            header = line
        else:
            strays.append(line)
    return header, strays + lines[start:]


def _columns(
    header: Line | None, rows: list[Line], options: Mapping[str, Any], sentences: int, is_label: Any
) -> tuple[list[int], int]:
    titles = [cell.lower() for cell in header.cells] if header else []
    width = len(titles) or Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    where = (header or rows[0]).where

    def given(column: str) -> int:
        if column.lower() in titles:
            return titles.index(column.lower())
        if column.isdecimal() and 1 <= int(column) <= width:
            return int(column) - 1
        raise InputError(f"there is no column {column!r}{suggestion(column, titles)}", where)

    def titled(pattern: re.Pattern[str]) -> list[int]:
        return [column for column, title in enumerate(titles) if pattern.fullmatch(title)]

    labelled = Counter(column for row in rows for column, cell in enumerate(row.cells) if is_label(cell))
    numeric = [column for column in range(width) if 2 * labelled[column] >= len(rows)]
    labels = [given(options["label_column"])] if "label_column" in options else titled(_LABEL_TITLE) or numeric
    texts = list(map(given, options.get("text_columns", []))) or titled(_TEXT_TITLE)
    if len(texts) < sentences and "text_columns" not in options:
        texts = [column for column in range(width) if column not in (*labels, *numeric)]
    if len(labels) != 1 or len(texts) != sentences:
        message = f"cannot tell which of its {counted(width, 'column')} hold {counted(sentences, 'text')} and the label"
        raise InputError(f"{message}; give `text_columns` and `label_column`, by title or by number from 1", where)
    return texts, labels[0]


def _label(cell: str, names: Mapping[str, int], sentences: int, where: Location) -> int | float:
    if cell.lower() in names:
        return names[cell.lower()]
    value = read_number(cell, "the label", where, Comma.MAY_BE_DECIMAL)
    if sentences == 1 and not (value.is_integer() and 0 <= value <= MAX_LABEL):
        raise InputError(f"the label must be a class number from 0, not {cell!r}", where)
    return int(value) if sentences == 1 else value
