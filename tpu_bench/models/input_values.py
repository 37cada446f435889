"""Makes one input's tensor from its entry in `input_values`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpu_bench.errors import InputError


def given_array(given: Any, shape: tuple[int, ...], dtype: str, random: np.random.Generator) -> NDArray[Any]:
    """A value fills the tensor, a list is broadcast to it, and a range is drawn from evenly, with both its ends."""
    kind = np.dtype(dtype).kind
    if isinstance(given, dict):
        if kind == "O":
            raise InputError("it holds text, which has no range")
        low, high = _converted([given["min"], given["max"]], dtype)
        drawn = random.uniform(low, high, shape) if kind == "f" else random.integers(low, high, shape, dtype, True)
        return np.asarray(drawn, dtype)
    array = _converted(given, dtype)
    if array.ndim == 1 and array.size == math.prod(shape):
        return array.reshape(shape)
    try:
        return np.broadcast_to(array, shape).copy()
    except ValueError:
        raise InputError(f"values of the shape {list(array.shape)} do not fill its {list(shape)}") from None


def _converted(given: Any, dtype: str) -> NDArray[Any]:
    """NumPy would round a fraction, and wrap a number that is too large."""
    values, kind = np.array(given, object), np.dtype(dtype).kind
    if any(isinstance(value, list) for value in values.flat):
        raise InputError("its lists differ in length")
    if kind == "O":
        return values.astype(str).astype(object)
    limits: Any = np.finfo(dtype) if kind == "f" else np.iinfo(dtype) if kind in "iu" else None
    low, high = (0, 1) if limits is None else map(float if kind == "f" else int, (limits.min, limits.max))
    numbers = list(map(_number, values.flat))
    for value, number in zip(values.flat, numbers, strict=True):
        if not low <= number <= high or (kind != "f" and number != int(number)):
            raise InputError(f"it is {dtype}, which cannot hold {value!r}")
    return np.array(numbers, dtype).reshape(values.shape)


def _number(value: str | float) -> float:
    """YAML reads `1e3` as text, and so does `$(env:N)`."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return math.nan
