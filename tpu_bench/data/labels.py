"""Reads a label file: an image's name and its class number on each line."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tpu_bench.errors import InputError, Location
from tpu_bench.files import MIB, read_text

MAX_LABEL_FILE_BYTES = 256 * MIB
MAX_LABEL = 2**31 - 1
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")

_SEPARATORS = " \t\u00a0\u3000,;|"
_LAST_WORD = re.compile(rf"[^{_SEPARATORS}]*")
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(\.0+)?")
_MAX_HEADER_LINES = 5


class LabelLine(NamedTuple):
    name: str
    label: int
    where: Location


def read_labels(path: Path, exists: Callable[[str], bool] = lambda name: False) -> list[LabelLine]:
    """`exists` says whether there is an image of some name, which tells a first entry from a header."""
    lines: dict[str, LabelLine] = {}
    header_lines = 0
    for number, written in enumerate(read_text(path, MAX_LABEL_FILE_BYTES).split("\n"), 1):
        if not (text := written.strip(_SEPARATORS + "\"'")) or text.startswith("#"):
            continue
        where = Location(str(path), number)
        label = _LAST_WORD.findall(text[:-64:-1])[0][::-1]
        name = text[: -len(label)].strip(_SEPARATORS + "\"'").replace("\\", "/").removeprefix("./")
        label = label.strip("\"'")
        is_entry = bool(name and _WHOLE_NUMBER.fullmatch(label))
        if (
            not lines
            and header_lines < _MAX_HEADER_LINES
            and not (exists(name or text) or _is_first_entry(text, name, is_entry))
        ):
            header_lines += 1
            continue
        if not is_entry:
            raise InputError(f"expected an image's name and its class number, not {written.strip()[:80]!r}", where)
        line = LabelLine(name, int(label.partition(".")[0]), where)
        if not 0 <= line.label <= MAX_LABEL:
            raise InputError(f"the label {line.label} of {name} is out of range: classes count from 0", where)
        if (earlier := lines.setdefault(name, line)).label != line.label:
            raise InputError(f"{name} has the label {earlier.label} on line {earlier.where.line}", where)
    if not lines:
        raise InputError("no line gives an image's name and its class number", Location(str(path)))
    return list(lines.values())


def _is_first_entry(text: str, name: str, is_entry: bool) -> bool:
    """A title or a header names no image. `Results 2024` is a title; `img_7 3` is an entry."""
    names_an_image = any(suffix in text.lower() for suffix in _IMAGE_SUFFIXES)
    return names_an_image or (is_entry and " " not in name and not name.isalpha())
