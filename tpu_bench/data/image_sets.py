"""Lists the images of a data set, with their labels."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tpu_bench.data import coco
from tpu_bench.data.box_frames import fit_boxes
from tpu_bench.data.class_names import class_lines, class_numbers, find_class_file, find_file
from tpu_bench.data.datasets import Dataset, Entry, in_folder, wheel_members
from tpu_bench.data.labels import read_labels
from tpu_bench.data.metadata import listed_in_metadata
from tpu_bench.errors import InputError, Location

_LABEL_FILES = ("val.txt", "val.csv")
_NO_IMAGE = re.compile(r"^\.|^(readme|licen[sc]e)|\.(txt|csv|tsv|md|json|xml|ya?ml|db|ini|py|sh|zip|tar|gz)$", re.I)
_KAGGLE_LABELS, _KAGGLE_IMAGES = "LOC_val_solution.csv", "ILSVRC/Data/CLS-LOC"
_IMAGE_FOLDERS = ("", "images", "val", "ILSVRC2012_img_val")


def open_images(options: Mapping[str, Any], location: Path) -> Dataset:
    source, label_names = options["source"], options.get("label_names", {})
    if "wheel" in source:
        return _in_wheel(location, source["members"])
    if not location.is_dir():
        raise InputError("this is not a folder; give the folder that holds the data set", Location(str(location)))
    if "label_column" in options:
        return listed_in_metadata(location, options)
    root = _kaggle_root(location)
    labels = source.get("labels") or find_file(_LABEL_FILES, [location]) or coco.find_annotations(location)
    if labels and str(labels).lower().endswith(".json"):
        return _annotated(Path(labels), location, options.get("boxes_in"))
    is_kaggles = not labels or Path(labels).name == _KAGGLE_LABELS
    if is_kaggles and (kaggle := root / _KAGGLE_IMAGES / "val").is_dir() and kaggle.is_relative_to(location):
        location, labels = kaggle, labels or find_file([_KAGGLE_LABELS], [root])
    if labels := labels or find_file([_KAGGLE_LABELS], [location]):
        return listed_in(Path(labels), location, label_names)
    return _in_folders(location, label_names)


def _kaggle_root(folder: Path) -> Path:
    """Kaggle's ImageNet keeps its labels and classes beside the folder ILSVRC. Any other set is its own root."""
    roots = (each for each in folder.parents[:4] if folder.is_relative_to(each / "ILSVRC"))
    return next((root for root in roots if (root / _KAGGLE_IMAGES).is_dir()), folder)


def _annotated(annotation_file: Path, folder: Path, boxes_in: str | None) -> Dataset:
    entries, categories = coco.read_annotations(annotation_file)
    parents = (folder / name for name in (*_IMAGE_FOLDERS, annotation_file.stem.removeprefix("instances_")))
    parent = next((parent for parent in parents if (parent / entries[0].name).is_file()), folder)
    if missing := next((entry.name for entry in entries if not (parent / entry.name).is_file()), None):
        raise InputError(f"there is no image {missing} in {parent}", Location(str(annotation_file)))
    entries, notes = fit_boxes(entries, parent, boxes_in)
    return in_folder(parent, entries, categories=categories, **({"notes": notes} if notes else {}))


def _in_wheel(wheel: Path, pattern: str) -> Dataset:
    """A member's label is the last number in its name."""
    names, read = wheel_members(wheel, pattern)
    numbers = [re.findall("[0-9]+", Path(name).stem) for name in names]
    entries = [Entry(name, int(found[-1]) if found else None) for name, found in zip(names, numbers, strict=True)]
    return Dataset(wheel, entries, read)


def listed_in(label_file: Path, folder: Path, label_names: Mapping[str, int] = {}) -> Dataset:
    @cache
    def by_other_names(parent: Path) -> dict[str, str | None]:
        """A file may be listed in another letter case, and by its id alone if no other file has that."""
        names = [os.path.relpath(path, parent) for path in _images_below(parent)]
        found: dict[str, str | None] = {}
        for name in names:
            stem = _normalized_name(os.path.splitext(name)[0])
            found |= {key: None if key in found else name for key in {stem, os.path.basename(stem)}}
        return found | {_normalized_name(name): name for name in names}

    def locate(parent: Path, name: str) -> str | None:
        return name if os.path.isfile(parent / name) else by_other_names(parent).get(_normalized_name(name))

    parents = [folder / name for name in _IMAGE_FOLDERS if (folder / name).is_dir()]
    lines = read_labels(label_file, lambda name: any(locate(parent, name) for parent in reversed(parents)))
    holders = [parent for parent in parents if any(os.path.isfile(parent / line.name) for line in lines[:100])]
    holders = holders or [parent for parent in parents if locate(parent, lines[0].name)][-1:] or [folder]
    if (parent := holders[0]).resolve() != holders[-1].resolve():
        message = f"its images are both in {parent} and in {holders[-1]}; choose with {{folder: ..., labels: ...}}"
        raise InputError(message, Location(str(label_file)))
    class_file = find_class_file([folder, label_file.parent, _kaggle_root(folder)])
    if names := {line.label: line.where for line in reversed(lines) if isinstance(line.label, str)}:
        numbers, facts = class_numbers(names, label_names, class_file)
        if "guessed_classes" in facts and all(re.search(r"\b[0-9]+\b", name) for name in names):
            message = "a label such as {!r} may be a name or hold a class's number; add a header, or a classes.txt"
            raise InputError(message.format(lines[0].label), lines[0].where)
    else:
        numbers, facts = {}, {"listed_classes": len(class_lines(class_file))} if class_file else {}
    entries = []
    for line in lines:
        if (name := locate(parent, line.name)) is None:
            how_many = "more than one" if _normalized_name(line.name) in by_other_names(parent) else "no"
            raise InputError(f"there is {how_many} image {line.name} in {parent}", line.where)
        entries.append(Entry(name, numbers[line.label] if isinstance(line.label, str) else line.label, line.where))
    return in_folder(parent, entries, **facts)


def _normalized_name(name: str) -> str:
    """macOS and Windows take these spellings for one name."""
    return unicodedata.normalize("NFC", name).lower()


def _in_folders(folder: Path, label_names: Mapping[str, int]) -> Dataset:
    class_file = find_class_file([folder, _kaggle_root(folder)])
    names = [os.path.relpath(path, folder) for path in _images_below(folder)]
    if not names:
        raise InputError("found no images here; give a folder with a val.txt, or class folders", Location(str(folder)))
    classes = sorted({name.partition("/")[0] for name in names if "/" in name})
    if len(classes) < 2 and not (classes and (label_names or class_file or classes[0].isdigit())):
        return in_folder(folder, [Entry(name, None) for name in names])
    if loose := next((name for name in names if "/" not in name), None):
        raise InputError("this image is in no class folder, so it has no label", Location(str(folder / loose)))

    labels, facts = class_numbers({name: Location(str(folder / name)) for name in classes}, label_names, class_file)
    return in_folder(folder, [Entry(name, labels[name.partition("/")[0]]) for name in names], **facts)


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
