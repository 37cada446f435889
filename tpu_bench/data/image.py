"""The `image` preprocessor: resize, centre crop and normalise."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpu_bench.data.image_files import MAX_PIXELS, decode
from tpu_bench.errors import InputError
from tpu_bench.tree import checks
from tpu_bench.tree.checks import Check
from tpu_bench.tree.loader import Node

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

    from tpu_bench.data.datasets import Dataset

_LETTERBOX_GREY = "#727272"  # 114, on which the YOLO models are trained


def _some(item: Check[Any], lengths: tuple[int, ...], wanted: str) -> Check[list[Any]]:
    @checks.like(checks.list_of(item))
    def check(node: Node, key: str) -> list[Any]:
        if len(values := checks.list_of(item)(node, key)) not in lengths:
            raise checks.mismatch(node, key, wanted)
        return values

    return check


_size = _some(checks.whole(1, 10_000), (1, 2), "one size or [height, width]")

packages, required = ("pillow",), ()
options: Mapping[str, Check[Any]] = {
    "resize": _size,
    "max_size": checks.whole(1, 10_000),
    "letterbox": _size,
    "crop": _size,
    "interpolation": checks.one_of("bicubic", "bilinear", "nearest", "lanczos"),
    "color": checks.one_of("RGB", "BGR", "grey"),
    "scale": checks.positive,
    "mean": _some(checks.number, (1, 3), "one number, or three"),
    "std": _some(checks.positive, (1, 3), "one number, or three"),
    "layout": checks.one_of("CHW", "HWC"),
    "store": checks.one_of("floats", "pixels"),
    "label_column": checks.text,
    "label_names": checks.map_of(checks.whole(0)),
    "boxes_in": checks.one_of("photo", "listed", "stored"),
}


def open_dataset(location: Path, options: Mapping[str, Any]) -> Dataset:
    from tpu_bench.data.image_sets import open_images

    return open_images(options, location)


def convert(content: bytes, options: Mapping[str, Any]) -> NDArray[Any]:
    return normalised(pixels(content, options), options)


def stores_pixels(options: Mapping[str, Any]) -> bool:
    return str(options.get("preprocess")).lower() == "image" and options.get("store") == "pixels"


def pixels(content: bytes, options: Mapping[str, Any]) -> NDArray[Any]:
    """Return them as uint8, at the tensor's size and in its layout."""
    import numpy as np

    color, mode = options.get("color", "RGB"), "L" if options.get("color") == "grey" else "RGB"
    if color == "grey" and any(len(options.get(name, ())) > 1 for name in ("mean", "std")):
        raise InputError("a grey image takes one `mean` and one `std`, not three")
    if (image := decode(content)).mode != mode:
        image = image.convert(mode)
    interpolation = options.get("interpolation", "bicubic")
    if "resize" in options:
        image = _resize(image, _resized(image, options["resize"], options.get("max_size")), interpolation)
    if "letterbox" in options:
        image = _letterbox(image, options["letterbox"][0], options["letterbox"][-1], interpolation)
    if "crop" in options:
        image = _centre_crop(image, options["crop"][0], options["crop"][-1])
    channels = np.atleast_3d(np.asarray(image))[..., :: -1 if color == "BGR" else 1]
    return np.ascontiguousarray(channels if options.get("layout") == "HWC" else channels.transpose(2, 0, 1))


def normalised(pixels: NDArray[Any], options: Mapping[str, Any]) -> NDArray[Any]:
    import numpy as np

    tensor, by_channel = pixels.astype(np.float32), (-1,) if options.get("layout") == "HWC" else (-1, 1, 1)
    tensor *= np.float32(options.get("scale", 1 / 255))
    tensor -= np.array(options.get("mean", [0]), np.float32).reshape(by_channel)
    tensor /= np.array(options.get("std", [1]), np.float32).reshape(by_channel)
    return tensor


def _resized(image: Image, size: list[int], longest: int | None) -> tuple[int, int]:
    if len(size) == 2:
        return size[1], size[0]
    shortest = min(size[0], max(1, longest * min(image.size) // max(image.size))) if longest else size[0]
    return image.width * shortest // min(image.size), image.height * shortest // min(image.size)


def letterbox_place(width: int, height: int, box_width: int, box_height: int) -> tuple[int, int, int, int]:
    """Return the left, top, width and height of an image that is fitted into the middle of a box."""
    scale = min(box_width / width, box_height / height)
    width, height = max(1, round(width * scale)), max(1, round(height * scale))
    return (box_width - width) // 2, (box_height - height) // 2, width, height


def _letterbox(image: Image, height: int, width: int, interpolation: str) -> Image:
    from PIL import Image

    left, top, fitted_width, fitted_height = letterbox_place(*image.size, width, height)
    box = Image.new(image.mode, (width, height), _LETTERBOX_GREY)
    box.paste(_resize(image, (fitted_width, fitted_height), interpolation), (left, top))
    return box


def _resize(image: Image, size: tuple[int, int], interpolation: str) -> Image:
    from PIL.Image import Resampling

    width, height = size
    if width * height > MAX_PIXELS:
        raise InputError(f"resized to {height}x{width}, the image would pass the limit of {MAX_PIXELS:,} pixels")
    return image.resize((width, height), Resampling[interpolation.upper()])


def _centre_crop(image: Image, height: int, width: int) -> Image:
    if height > image.height or width > image.width:
        raise InputError(f"{image.height}x{image.width} is too small to crop to {height}x{width}; raise `resize`")
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))
