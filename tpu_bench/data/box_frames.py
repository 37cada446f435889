"""Moves a COCO file's boxes onto the photos as they are decoded, where the file gives those other sizes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tpu_bench.data.datasets import Entry
from tpu_bench.data.image_files import size_and_orientation
from tpu_bench.data.parallel import in_parallel
from tpu_bench.errors import InputError, counted

Size = tuple[int, int]
# For each EXIF orientation, what shows the stored pixels upright: swap x and y, then mirror x, then mirror y.
_TURNS = {2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1), 5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)}
_NO_TURN = (0, 0, 0)
_MARGIN = 1.05  # boxes often stick out a little
_READINGS = {
    "listed": "scaled from the file's sizes",
    "stored": "turned as the photos' EXIF says",
    "photo": "taken in the photos' own pixels",
}


class _Photo(NamedTuple):
    entry: Entry
    size: Size  # upright
    turn: tuple[int, int, int]

    @property
    def listed(self) -> Size:
        return self.entry.label["width"], self.entry.label["height"]

    def frame(self, reading: str) -> Size:
        """Return the size of the picture that the boxes were drawn on."""
        if reading == "photo":
            return self.size
        is_listed_upright = reading == "stored" and self.turn[0] and self.listed == self.size
        return (self.size[1], self.size[0]) if is_listed_upright else self.listed

    def fits(self, reading: str) -> bool:
        width, height = (side * _MARGIN for side in self.frame(reading))
        boxes = (box["bbox"] for box in self.entry.label["boxes"])
        return all(x + w <= width and y + h <= height for x, y, w, h in boxes)

    @property
    def is_sideways(self) -> bool:
        return self.size[0] != self.size[1] and _same_shape(self.listed, (self.size[1], self.size[0]))


def fit_boxes(entries: Sequence[Entry], folder: Path, boxes_in: str | None) -> tuple[list[Entry], list[str]]:
    """Return the entries with the upright photos' sizes, and the notes for the rows that are scored on them."""
    photos = list(in_parallel(lambda entry: _photo(entry, folder), entries))
    odd = [photo for photo in photos if photo.listed != photo.size]
    turned = [photo for photo in odd if photo.is_sideways and photo.turn[0]]
    resized = [photo for photo in odd if not (photo.is_sideways and photo.turn[0])]
    if boxes_in:
        return [_moved(photo, boxes_in) for photo in photos], []
    readings: dict[str, str] = {}
    if turned:
        readings |= dict.fromkeys((photo.entry.name for photo in turned), reading := _reading_of_turned(turned))
        # A tool that ignored EXIF there did so too where the size cannot show it: on a square, or upside down.
        if reading == "stored" and not any(x.turn[0] and x.listed == x.size != x.size[::-1] for x in photos):
            readings |= {x.entry.name: reading for x in photos if x.turn != _NO_TURN and x.listed == x.size}
    if resized:
        readings |= dict.fromkeys((photo.entry.name for photo in resized), _reading_of_resized(resized))
    kinds = " or ".join(_READINGS[each] for each in sorted(set(readings.values())))
    note = f"the COCO file gives {counted(len(odd), 'photo')} another size, so boxes were {kinds} (see `boxes_in`)"
    return [_moved(photo, readings.get(photo.entry.name, "photo")) for photo in photos], [note] if odd else []


def _photo(entry: Entry, folder: Path) -> _Photo:
    """A file that is no image is reported when it is converted."""
    size, orientation = size_and_orientation(folder / entry.name) or ((entry.label["width"], entry.label["height"]), 1)
    return _Photo(entry, size, _TURNS.get(orientation, _NO_TURN))


def _reading_of_turned(photos: list[_Photo]) -> str:
    """The file has the size of the stored pixels, and so do its boxes, unless they fit only the upright photo."""
    for reading in ("stored", "photo"):
        if all(photo.fits(reading) for photo in photos):
            return reading
    raise _ambiguous(photos[0])


def _reading_of_resized(photos: list[_Photo]) -> str:
    fitting = [reading for reading in ("listed", "photo") if all(photo.fits(reading) for photo in photos)]
    reshaped = [photo for photo in photos if not _same_shape(photo.listed, photo.size)]
    sideways = [photo for photo in photos if photo.is_sideways]  # turned, and nothing says which way
    if fitting == ["photo"]:
        return "photo"
    if "listed" in fitting and not sideways and (fitting == ["listed"] or not reshaped):
        return "listed"
    raise _ambiguous([*sideways, *reshaped, *photos][0])


def _same_shape(a: Size, b: Size) -> bool:
    return abs(a[0] * b[1] / (a[1] * b[0]) - 1) <= 0.01 + 1 / min(*a, *b)


def _ambiguous(photo: _Photo) -> InputError:
    listed, size = ("x".join(map(str, each)) for each in (photo.listed, photo.size))
    return InputError(
        f"it gives {photo.entry.name} the size {listed}, but the photo is {size}; say in `input` what the boxes were "
        "drawn on: `boxes_in: photo` for the photo as it is, `listed` for a copy of that size, or `stored` for its "
        "pixels before EXIF rotation. A photo that was turned since has to be turned back",
        photo.entry.where,
    )


def _moved(photo: _Photo, reading: str) -> Entry:
    frame, (swap, *mirrors) = photo.frame(reading), photo.turn if reading == "stored" else _NO_TURN
    label: dict[str, Any] = {"width": photo.size[0], "height": photo.size[1], "boxes": photo.entry.label["boxes"]}
    if frame == photo.size and not (swap or any(mirrors)):
        return photo.entry._replace(label=label)

    def moved(box: dict[str, Any]) -> dict[str, Any]:
        spans = [(box["bbox"][axis] / frame[axis], box["bbox"][axis + 2] / frame[axis]) for axis in (0, 1)]
        (left, width), (top, height) = (
            ((1 - start - length if mirror else start) * side, length * side)
            for (start, length), mirror, side in zip(spans[:: -1 if swap else 1], mirrors, photo.size, strict=True)
        )
        area = box["area"] * photo.size[0] * photo.size[1] / (frame[0] * frame[1])
        return {**box, "bbox": [left, top, width, height], "area": area}

    return photo.entry._replace(label=label | {"boxes": list(map(moved, label["boxes"]))})
