"""Converts a sample's values to the type of a model's input, unless that would lose them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpu_bench.errors import InputError
from tpu_bench.models.session import Tensor

_NORMALISED = 4  # pixels that are divided by 255, and by a deviation, stay below this


def gives_pixels(options: Mapping[str, Any]) -> bool:
    """Whether an `input` divides images by 255 only because it says nothing. An integer input takes 0 to 255."""
    return str(options.get("preprocess")).lower() == "image" and options.keys().isdisjoint({"scale", "mean", "std"})


def as_input(values: NDArray[Any], tensor: Tensor, are_pixels: bool = False) -> NDArray[Any]:
    check_kind(values, tensor)
    if is_text(values):
        return (np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values).astype(object)
    dtype = np.dtype(tensor.dtype)
    if dtype.kind not in "iu" or values.dtype == dtype or not values.size:
        return values.astype(dtype, copy=False)
    limits = np.iinfo(tensor.dtype)
    # Integers are quantised already, unless they are unsigned for a signed input, as pixels are.
    if tensor.is_quantised and (values.dtype.kind == "f" or values.dtype.kind + dtype.kind == "ui"):
        values = values if values.dtype.kind == "f" else values.astype(np.float32)
        _refuse_another_scale(values, tensor, limits.min, limits.max)
    else:
        values = values * 255 if are_pixels and limits.max >= 255 else values
        _refuse_loss(values, tensor, limits.min, limits.max)
    if values.dtype.kind == "f":
        values = np.clip(np.round(values / tensor.scale + tensor.zero_point), limits.min, limits.max)
    return values.astype(dtype)


def check_kind(values: NDArray[Any], tensor: Tensor) -> None:
    takes_text = tensor.dtype == "object"
    if takes_text and not is_text(values):
        raise InputError(f"the input {tensor.name!r} takes text, but `input` makes numbers; leave out any `tokenizer`")
    if is_text(values) and not takes_text:
        raise InputError(f"the input {tensor.name!r} takes {tensor.dtype}, but `input` makes text; give a `tokenizer`")


def _refuse_loss(values: NDArray[Any], tensor: Tensor, least: int, most: int) -> None:
    """A little rounding and clipping is usual, as of pixels from which a mean was taken."""
    low, high, is_float = float(values.min()), float(values.max()), values.dtype.kind == "f"
    if is_float and _are_normalised(values):
        fate = "rounded away"
    elif max(least - low, high - most) > (64 if is_float else 0):
        fate = "cut off"
    else:
        return
    raise InputError(
        f"the input {tensor.name!r} is {tensor.dtype}, so values from {low:.3g} to {high:.3g} would be {fate}; "
        f"for images, give `scale: 1` and {'`mean: 128`' if least == -128 else 'no `mean`'}, and no `std`"
    )


def _refuse_another_scale(values: NDArray[Any], tensor: Tensor, least: int, most: int) -> None:
    """Any one sample may be faint, or have outliers."""
    low, high = ((end - tensor.zero_point) * tensor.scale for end in (least, most))
    is_far_outside = np.count_nonzero(np.abs(values) > 8 * (high - low)) > values.size / 2
    if is_far_outside or (tensor.scale > 0.5 and _are_normalised(values)):
        raise InputError(
            f"the input {tensor.name!r} is quantised for values from {low:.3g} to {high:.3g}, but a sample has "
            f"{values.min():.3g} to {values.max():.3g}; for images, see `scale`, `mean` and `std`"
        )


def _are_normalised(values: NDArray[Any]) -> bool:
    return bool(np.abs(values).max() < _NORMALISED and np.abs(values - np.round(values)).max() > 0.01)


def is_text(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "OSU"
