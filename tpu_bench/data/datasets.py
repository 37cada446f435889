"""Lists the images of a data set, with their labels."""

from __future__ import annotations

import fnmatch
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tpu_bench.data.labels import read_labels
from tpu_bench.errors import InputError, Location
from tpu_bench.files import MIB, read_text

_LABEL_FILES = ("val.txt", "val.csv")
_CLASS_FILES = ("classes.txt", "synset_words.txt")
_NO_IMAGE = re.compile(r"^\.|^(readme|licen[sc]e)|\.(txt|csv|tsv|md|json|xml|ya?ml|db|ini|py|sh|zip|tar|gz)$", re.I)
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

    parents = [folder / name for name in _IMAGE_FOLDERS if (folder / name).is_dir()]
    lines = read_labels(label_file, lambda name: any(os.path.isfile(parent / name) for parent in parents))
    holders = [parent for parent in parents if any(os.path.isfile(parent / line.name) for line in lines[:100])]
    holders = holders or [parent for parent in parents if locate(parent, lines[0].name)] or [folder]
    if (parent := holders[0]).resolve() != holders[-1].resolve():
        message = f"its images are both in {parent} and in {holders[-1]}; choose with {{folder: ..., labels: ...}}"
        raise InputError(message, Location(str(label_file)))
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
    """Entry N, from 0, names class N: by the whole line, or else by its first word."""
    lines = (line.strip(' \t,;"').lower() for line in read_text(class_file, 16 * MIB).split("\n"))
    whole, first_word = defaultdict(list), defaultdict(list)
    for number, line in enumerate(line for line in lines if line.strip() and not line.startswith("#")):
        whole[line].append(number)
        first_word[line.split()[0].rstrip(",;")].append(number)
    labels = {}
    for name in classes:
        if len(numbers := whole[name.lower()] or first_word[name.lower()]) != 1:
            which = f"classes {numbers[0]} and {numbers[1]} both name" if numbers else "no line names"
            raise InputError(f"{which} the class folder {name!r}", Location(str(class_file)))
        labels[name] = numbers[0]
    return labels


def _images_below(folder: Path) -> list[str]:
    """A file of an unknown type counts as an image: better an error than a sample dropped without a word."""
    images, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        images += [f"{parent}/{name}" for name in files if not _NO_IMAGE.search(name)]
    return sorted(images)


def evenly_spaced(total: int, wanted: int) -> list[int]:
    """Return indexes spread over a whole set, which is often sorted by class."""
    wanted = min(wanted, total)
    return [(2 * step + 1) * total // (2 * wanted) for step in range(wanted)]
