"""Reads a label file: an image's name and its class number on each line."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from tpu_bench.errors import InputError, Location
from tpu_bench.system.delimited import find_header
from tpu_bench.system.files import MIB, read_text
from tpu_bench.system.redaction import shorten

MAX_LABEL_FILE_BYTES = 256 * MIB
MAX_LABEL = 2**31 - 1
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")

_SEPARATORS = " \t\u00a0\u3000,;|"
_LAST_WORD = re.compile(rf"[^{_SEPARATORS}]*")
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(\.0+)?")
_MAX_HEADER_LINES = 5
_TITLES = (
    re.compile(r"(image|img|file)?[ _]?(name|path|file)|image|img"),
    re.compile(r"(label|class|target)([ _](id|index))?"),
)


class LabelLine(NamedTuple):
    name: str
    label: int
    where: Location


def read_labels(path: Path, exists: Callable[[str], bool] = lambda name: False) -> list[LabelLine]:
    """`exists` says whether there is an image of some name, which tells a first entry from a header."""
    lines: dict[str, LabelLine] = {}
    header_lines = 0
    for number, written in _name_and_label_lines(read_text(path, MAX_LABEL_FILE_BYTES), path):
        if not (text := written.strip(_SEPARATORS + "\"'")) or text.startswith("#"):
            continue
        where = Location(str(path), number)
        label = _LAST_WORD.findall(text[:-64:-1])[0][::-1]
        name = text[: -len(label)].strip(_SEPARATORS + "\"'").replace("\\", "/").removeprefix("./")
        label = label.strip("\"'")
        is_entry = bool(name and _WHOLE_NUMBER.fullmatch(label))
        may_be_header = not lines and header_lines < _MAX_HEADER_LINES
        if may_be_header and not (exists(name or text) or _is_first_entry(text, name, is_entry)):
            header_lines += 1
            continue
        if not is_entry:
            message = f"expected an image's name and its class number, not {shorten(written.strip(), 80)!r}"
            raise InputError(message, where)
        line = LabelLine(name, int(label.partition(".")[0]), where)
        if not 0 <= line.label <= MAX_LABEL:
            raise InputError(f"the label {line.label} of {name} is out of range: classes count from 0", where)
        if (earlier := lines.setdefault(name, line)).label != line.label:
            raise InputError(f"{name} has the label {earlier.label} on line {earlier.where.line}", where)
    if not lines:
        raise InputError("no line gives an image's name and its class number", Location(str(path)))
    return list(lines.values())


def _name_and_label_lines(text: str, path: Path) -> Iterable[tuple[int, str]]:
    """Where a header shows further columns, or another order, only these two are kept."""

    def places(titles: list[str]) -> list[int]:
        found = ([index for index, title in enumerate(titles) if known.fullmatch(title.lower())] for known in _TITLES)
        return [indexes[0] for indexes in found if indexes]

    header = find_header(text[:10_000].split("\n")[:_MAX_HEADER_LINES], lambda titles: len(places(titles)) == 2)
    if not header or ((kept := places(header.titles)) == [0, 1] and not any(header.titles[2:])):
        return enumerate(text.split("\n"), 1)
    rows = header.rows(text, str(path))
    return ((row.where.line, " ".join(row.cells[index] for index in kept if index < len(row.cells))) for row in rows)


def _is_first_entry(text: str, name: str, is_entry: bool) -> bool:
    """A title or a header names no image. `Results 2024` is a title; `img_7 3` is an entry."""
    names_an_image = any(suffix in text.lower() for suffix in _IMAGE_SUFFIXES)
    return names_an_image or (is_entry and " " not in name and not name.isalpha())
