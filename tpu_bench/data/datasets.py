"""A data set before preprocessing: named samples, their labels, and a way to read each one."""

from __future__ import annotations

import fnmatch
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tpu_bench.errors import InputError, Location


class Entry(NamedTuple):
    name: str
    label: Any  # a class number, a score, an image's boxes, or None
    where: Location | None = None  # the line that gives its label


@dataclass(frozen=True)
class Dataset:
    origin: Path  # the entries' names start here
    entries: list[Entry]
    read: Callable[[str], bytes]
    facts: Mapping[str, Any] = field(default_factory=dict)  # what a harness needs to know of the whole set


def in_folder(folder: Path, entries: list[Entry], **facts: Any) -> Dataset:
    def read(name: str) -> bytes:
        try:
            return (folder / name).read_bytes()
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}", Location(str(folder / name))) from error

    return Dataset(folder, entries, read, facts)


def wheel_members(wheel: Path, pattern: str) -> tuple[list[str], Callable[[str], bytes]]:
    archive = zipfile.ZipFile(wheel)
    if not (names := sorted(fnmatch.filter(archive.namelist(), pattern))):
        raise InputError(f"no member matches {pattern!r}", Location(str(wheel)))
    return names, archive.read


def evenly_spaced(total: int, wanted: int) -> list[int]:
    """Return indexes spread over a whole set, which is often sorted by class."""
    wanted = min(wanted, total)
    return [(2 * step + 1) * total // (2 * wanted) for step in range(wanted)]
