"""Lists the images of a data set, with their labels."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tpu_bench.data import coco
from tpu_bench.data.datasets import Dataset, Entry, in_folder, wheel_members
from tpu_bench.data.labels import read_labels
from tpu_bench.errors import InputError, Location
from tpu_bench.system.files import MIB, read_text

_LABEL_FILES = ("val.txt", "val.csv")
_CLASS_FILES = ("classes.txt", "synset_words.txt")
_NO_IMAGE = re.compile(r"^\.|^(readme|licen[sc]e)|\.(txt|csv|tsv|md|json|xml|ya?ml|db|ini|py|sh|zip|tar|gz)$", re.I)
_IMAGE_FOLDERS = ("", "images", "val", "ILSVRC2012_img_val")


def open_images(source: Mapping[str, Any], location: Path) -> Dataset:
    if "wheel" in source:
        return _in_wheel(location, source["members"])
    if not location.is_dir():
        raise InputError("this is not a folder; give the folder that holds the data set", Location(str(location)))
    files = {name.lower(): location / name for name in os.listdir(location)}
    labels = source.get("labels") or next((files[name] for name in _LABEL_FILES if name in files), None)
    if labels := labels or coco.find_annotations(location):
        read = _annotated if str(labels).lower().endswith(".json") else listed_in
        return read(Path(labels), location)
    return _in_folders(location, next((files[name] for name in _CLASS_FILES if name in files), None))


def _annotated(annotation_file: Path, folder: Path) -> Dataset:
    entries, categories = coco.read_annotations(annotation_file)
    parents = (folder / name for name in (*_IMAGE_FOLDERS, annotation_file.stem.removeprefix("instances_")))
    parent = next((parent for parent in parents if (parent / entries[0].name).is_file()), folder)
    if missing := next((entry.name for entry in entries if not (parent / entry.name).is_file()), None):
        raise InputError(f"there is no image {missing} in {parent}", Location(str(annotation_file)))
    return in_folder(parent, entries, categories=categories)


def _in_wheel(wheel: Path, pattern: str) -> Dataset:
    """A member's label is the last number in its name."""
    names, read = wheel_members(wheel, pattern)
    numbers = [re.findall("[0-9]+", Path(name).stem) for name in names]
    entries = [Entry(name, int(found[-1]) if found else None) for name, found in zip(names, numbers, strict=True)]
    return Dataset(wheel, entries, read)


def listed_in(label_file: Path, folder: Path) -> Dataset:
    @cache
    def in_any_case(parent: Path) -> dict[str, str]:
        return {
            _normalized_name(os.path.relpath(path, parent)): os.path.relpath(path, parent)
            for path in _images_below(parent)
        }

    def locate(parent: Path, name: str) -> str | None:
        return name if os.path.isfile(parent / name) else in_any_case(parent).get(_normalized_name(name))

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
    return in_folder(parent, entries)


def _normalized_name(name: str) -> str:
    """macOS and Windows take these spellings for one name."""
    return unicodedata.normalize("NFC", name).lower()


def _in_folders(folder: Path, class_file: Path | None) -> Dataset:
    names = [os.path.relpath(path, folder) for path in _images_below(folder)]
    if not names:
        raise InputError("found no images here; give a folder with a val.txt, or class folders", Location(str(folder)))
    classes = sorted({name.partition("/")[0] for name in names if "/" in name})
    if len(classes) < 2 and not (classes and (class_file or classes[0].isdigit())):
        return in_folder(folder, [Entry(name, None) for name in names])
    if loose := next((name for name in names if "/" not in name), None):
        raise InputError("this image is in no class folder, so it has no label", Location(str(folder / loose)))

    numbered = all(name.isascii() and name.isdigit() for name in classes)
    if class_file:
        labels = _class_numbers(class_file, classes)
    else:
        labels = {name: int(name) if numbered else index for index, name in enumerate(classes)}
    entries = [Entry(name, labels[name.partition("/")[0]]) for name in names]
    return in_folder(folder, entries, guessed_classes=None if class_file or numbered else len(classes))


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
    """A file of an unknown type counts as an image, so that it gives an error and is not silently dropped."""
    images, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        images += [f"{parent}/{name}" for name in files if not _NO_IMAGE.search(name)]
    return sorted(images)
