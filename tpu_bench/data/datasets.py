"""Lists the images of a data set, with their labels."""

from __future__ import annotations

import fnmatch
import os
import re
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tpu_bench.data.labels import IMAGE_SUFFIXES, read_labels
from tpu_bench.errors import InputError, Location
from tpu_bench.files import MIB, read_text

_LABEL_FILES = ("val.txt", "val.csv")
_CLASS_FILES = ("classes.txt", "synset_words.txt")
_IMAGE_FOLDERS = ("", "images", "val", "ILSVRC2012_img_val")


class Entry(NamedTuple):
    name: str
    label: int | None
    where: Location | None = None  # the line that gives its label


@dataclass(frozen=True)
class Dataset:
    origin: Path  # the entries' names start here
    entries: list[Entry]
    read: Callable[[str], bytes]
    guessed_classes: int | None = None  # set when the labels only follow from the order of the folders' names


def open_dataset(source: Mapping[str, Any], location: Path) -> Dataset:
    if "wheel" in source:
        return _in_wheel(location, source["members"])
    files = {name.lower(): location / name for name in os.listdir(location)}
    if labels := source.get("labels") or next((files[name] for name in _LABEL_FILES if name in files), None):
        return listed_in(Path(labels), location)
    return _in_folders(location, next((files[name] for name in _CLASS_FILES if name in files), None))


def _in_folder(folder: Path, entries: list[Entry], guessed_classes: int | None = None) -> Dataset:
    def read(name: str) -> bytes:
        try:
            return (folder / name).read_bytes()
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}", Location(str(folder / name))) from error

    return Dataset(folder, entries, read, guessed_classes)


def _in_wheel(wheel: Path, pattern: str) -> Dataset:
    """A member's label is the last number in its name."""
    archive = zipfile.ZipFile(wheel)
    names = sorted(fnmatch.filter(archive.namelist(), pattern))
    if not names:
        raise InputError(f"no member matches {pattern!r}", Location(str(wheel)))
    numbers = [re.findall("[0-9]+", Path(name).stem) for name in names]
    entries = [Entry(name, int(found[-1]) if found else None) for name, found in zip(names, numbers, strict=True)]
    return Dataset(wheel, entries, archive.read)


def listed_in(label_file: Path, folder: Path) -> Dataset:
    @cache
    def in_any_case(parent: Path) -> dict[str, str]:
        return {os.path.relpath(path, parent).lower(): os.path.relpath(path, parent) for path in _images_below(parent)}

    def locate(parent: Path, name: str) -> str | None:
        return name if os.path.isfile(parent / name) else in_any_case(parent).get(name.lower())

    lines = read_labels(label_file)
    parents = [folder / name for name in _IMAGE_FOLDERS if (folder / name).is_dir()]
    parent = next((parent for parent in parents if any(locate(parent, line.name) for line in lines[:100])), folder)
    entries = []
    for line in lines:
        if (name := locate(parent, line.name)) is None:
            raise InputError(f"there is no image {line.name} in {parent}", line.where)
        entries.append(Entry(name, line.label, line.where))
    return _in_folder(parent, entries)


def _in_folders(folder: Path, class_file: Path | None) -> Dataset:
    names = [os.path.relpath(path, folder) for path in _images_below(folder)]
    if not names:
        raise InputError("found no images here; give a folder with a val.txt, or class folders", Location(str(folder)))
    classes = sorted({name.partition("/")[0] for name in names if "/" in name})
    if len(classes) < 2 and not (classes and (class_file or classes[0].isdigit())):
        return _in_folder(folder, [Entry(name, None) for name in names])
    if loose := next((name for name in names if "/" not in name), None):
        raise InputError("this image is in no class folder, so it has no label", Location(str(folder / loose)))

    numbered = all(name.isascii() and name.isdigit() for name in classes)
    if class_file:
        labels = _class_numbers(class_file, classes)
    else:
        labels = {name: int(name) if numbered else index for index, name in enumerate(classes)}
    entries = [Entry(name, labels[name.partition("/")[0]]) for name in names]
    return _in_folder(folder, entries, None if class_file or numbered else len(classes))


def _class_numbers(class_file: Path, classes: list[str]) -> dict[str, int]:
    """Line N, from 0, names class N: by the whole line, or by its first word."""
    lines = [line.strip(' \t,;"').lower() for line in read_text(class_file, 16 * MIB).split("\n")]
    lines = [line for line in lines if line]
    numbers = {line.split()[0]: number for number, line in enumerate(lines)}
    numbers |= {line: number for number, line in enumerate(lines)}
    if unknown := next((name for name in classes if name.lower() not in numbers), None):
        raise InputError(f"no line names the class folder {unknown!r}", Location(str(class_file)))
    return {name: numbers[name.lower()] for name in classes}


def _images_below(folder: Path) -> list[str]:
    images, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        images += [f"{parent}/{name}" for name in files if name.lower().endswith(IMAGE_SUFFIXES) and name[0] != "."]
    return sorted(images)


def evenly_spaced(total: int, wanted: int) -> list[int]:
    """Return indexes spread over a whole set, which is often sorted by class."""
    wanted = min(wanted, total)
    return [(2 * step + 1) * total // (2 * wanted) for step in range(wanted)]
