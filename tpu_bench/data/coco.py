"""Reads the boxes of a COCO `instances` file."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from tpu_bench.data.datasets import Entry
from tpu_bench.errors import InputError, Location
from tpu_bench.system.files import MIB, parse_json, read_text

MAX_ANNOTATION_BYTES = 512 * MIB


def find_annotations(folder: Path) -> Path | None:
    """COCO's own download holds the training set's file too."""
    found = sorted([*folder.glob("instances*.json"), *folder.glob("annotations/instances*.json")])
    if len(chosen := [file for file in found if "val" in file.name] or found) > 1:
        message = f"it has {chosen[0].name} and {chosen[1].name}; choose with {{folder: ..., labels: ...}}"
        raise InputError(message, Location(str(folder)))
    return chosen[0] if chosen else None


def read_annotations(path: Path) -> tuple[list[Entry], list[int]]:
    """Return the images, each labelled with its size and its boxes, and the ids of the categories in order."""
    where = Location(str(path))
    data = parse_json(read_text(path, MAX_ANNOTATION_BYTES), where)
    place = "the file"
    try:
        images, annotations = list(data["images"]), list(data["annotations"])
        place = "`categories`"
        categories = sorted({int(category["id"]) for category in data["categories"]})
        entries: dict[Any, Entry] = {}
        for index, image in enumerate(images):
            place = f"images[{index}]"
            size = {side: int(image[side]) for side in ("width", "height")}
            if image["id"] in entries or min(size.values()) < 1:
                raise ValueError("its id is repeated, or its size is not above 0")
            entries[image["id"]] = Entry(image["file_name"].replace("\\", "/"), {**size, "boxes": []}, where)
        for index, annotation in enumerate(annotations):
            place = f"annotations[{index}]"
            if annotation["image_id"] not in entries or int(annotation["category_id"]) not in categories:
                raise ValueError("its image or its category is not listed")
            entries[annotation["image_id"]].label["boxes"].append(_box(annotation))
    except KeyError as error:
        raise InputError(f"{place} has no {error}; is this a COCO instances file?", where) from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{place} is not as COCO writes it: {error}", where) from None
    if not entries:
        raise InputError("it lists no image", where)
    return list(entries.values()), categories


def _box(annotation: dict[str, Any]) -> dict[str, Any]:
    left, top, width, height = map(float, annotation["bbox"])
    if not math.isfinite(left + top + width + height) or min(width, height) < 0:
        raise ValueError("its bbox must be [left, top, width, height]")
    return {
        "bbox": [left, top, width, height],
        "category_id": int(annotation["category_id"]),
        "area": float(annotation.get("area", width * height)),
        "iscrowd": int(annotation.get("iscrowd", 0)),
    }
