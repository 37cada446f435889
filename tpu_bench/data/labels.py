"""Reads a label file: an image's name on each line, with its class's number, name or synset."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from tpu_bench.errors import InputError, Location
from tpu_bench.system.delimited import TOTAL, find_header
from tpu_bench.system.files import MIB, read_text
from tpu_bench.system.redaction import shorten

MAX_LABEL_FILE_BYTES = 256 * MIB
MAX_LABEL = 2**31 - 1
_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".npy", ".npz")
SYNSET = re.compile(r"\bn[0-9]{8}\b")

_SEPARATORS = " \t\u00a0\u3000,;|"
_AROUND = _SEPARATORS + "\"'"
_LAST_WORD = re.compile(rf"[^{_SEPARATORS}]*")
_FIRST_WORD = re.compile(rf"([^\t]*(?=\t)|[^{_SEPARATORS}]*)(.*)")  # or the first cell
_FILE_AND_REST = re.compile(rf"(.*(?:{'|'.join(map(re.escape, _SUFFIXES))}))[{_AROUND}](.*)", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(\.0+)?")
_MAX_HEADER_LINES = 5
_TITLES = (
    re.compile(r"(image|img|file)?[ _]?(name|path|file)|image|img"),
    re.compile(r"(label|class|target)([ _](id|index))?"),
)
_OTHER_TITLES = (  # Kaggle's are ImageId and PredictionString
    re.compile(r"(image|img|file)?[ _]?id"),
    re.compile(r"(label|class)[ _]?name|category|synset|wnid|predictionstring"),
)


class LabelLine(NamedTuple):
    name: str
    label: int | str
    where: Location


def read_labels(path: Path, exists: Callable[[str], bool] = lambda name: False) -> list[LabelLine]:
    """`exists` says whether there is an image of some name, which tells an entry from a header or a total."""
    lines: dict[str, LabelLine] = {}
    headers: list[tuple[str, int | str | None, Location]] = []
    for number, written in _name_and_label_lines(read_text(path, MAX_LABEL_FILE_BYTES), path):
        if not (text := written.strip(_AROUND)) or text.startswith("#"):
            continue
        where = Location(str(path), number)
        name, label = _split(text, exists)
        if TOTAL.fullmatch(text.rstrip(f"{_AROUND}0123456789.")) and not exists(name):
            continue
        may_be_header = not lines and len(headers) < _MAX_HEADER_LINES
        if may_be_header and not (exists(name or text) or _is_first_entry(text, name, label)):
            headers.append((name, label, where))
            continue
        first = next(iter(lines.values()), None)
        if not name or label is None or (first and type(first.label) is not type(label)):
            kind = "class" if not first else "class number" if isinstance(first.label, int) else "class name"
            like = f", as on line {first.where.line}" if first else ""
            message = f"expected an image's name and its {kind}{like}, not {shorten(written.strip(), 80)!r}"
            raise InputError(message, where)
        if isinstance(label, int) and not 0 <= label <= MAX_LABEL:
            raise InputError(f"the label {label} of {name} is out of range: classes count from 0", where)
        if (earlier := lines.setdefault(name, LabelLine(name, label, where))).label != label:
            raise InputError(f"{name} has the label {earlier.label} on line {earlier.where.line}", where)
    if not lines:
        raise InputError("no line gives an image's name and its class number, name or synset", Location(str(path)))
    # Among classes that are words, a first entry whose image is missing looks like a header.
    words = {line.label for line in lines.values() if isinstance(line.label, str)}
    for name, label, where in headers if words else ():
        if name and (label in words or SYNSET.fullmatch(str(label)) or (label and re.fullmatch(r"\S*[0-9]\S*", name))):
            raise InputError(f"there is no image {name}", where)
    return list(lines.values())


def _split(text: str, exists: Callable[[str], bool]) -> tuple[str, int | str | None]:
    """A file's name and a class's may both hold spaces. The label is None if it is neither a number nor a name."""

    def tidy(name: str) -> str:
        return name.strip(_AROUND).replace("\\", "/").removeprefix("./")

    last = _LAST_WORD.findall(text[:-64:-1])[0][::-1]
    name, last = tidy(text[: -len(last)]), last.strip("\"'")
    is_number = bool(_WHOLE_NUMBER.fullmatch(last))
    if not (is_number and (name.lower().endswith(_SUFFIXES) or exists(name))):
        parts = _FILE_AND_REST.fullmatch(text) or _FIRST_WORD.fullmatch(text)
        assert parts
        start, rest = tidy(parts[1]), parts[2].strip(_AROUND)
        if len(synsets := set(SYNSET.findall(rest))) == 1 and SYNSET.match(rest):  # boxes may follow
            return start, synsets.pop()
        if not is_number or (any(map(str.isalpha, rest)) and exists(start)):
            return start, rest if any(map(str.isalpha, rest)) and not synsets else None
    return name, int(last.partition(".")[0])


def _name_and_label_lines(text: str, path: Path) -> Iterable[tuple[int, str]]:
    """Where a header shows further columns, or another order, only these two are kept."""

    def places(titles: list[str]) -> list[int]:
        found = (
            [index for known in kinds for index, title in enumerate(titles) if known.fullmatch(title.lower())]
            for kinds in zip(_TITLES, _OTHER_TITLES, strict=True)
        )
        return [indexes[0] for indexes in found if indexes]

    header = find_header(text[:10_000].split("\n")[:_MAX_HEADER_LINES], lambda titles: len(places(titles)) == 2)
    if not header or ((kept := places(header.titles)) == [0, 1] and not any(header.titles[2:])):
        return (each for each in enumerate(text.split("\n"), 1) if not header or each[0] != header.line)
    rows = header.rows(text, str(path))
    return ((row.where.line, "\t".join(row.cells[index] for index in kept if index < len(row.cells))) for row in rows)


def _is_first_entry(text: str, name: str, label: int | str | None) -> bool:
    """A title or a header names no image. `Results 2024` is a title; `img_7 3` and `img_7 n01440764` are entries."""
    names_an_image = any(suffix in text.lower() for suffix in _SUFFIXES)
    is_class = isinstance(label, int) or bool(SYNSET.fullmatch(label or ""))
    return names_an_image or bool(is_class and name and " " not in name and not name.isalpha())
