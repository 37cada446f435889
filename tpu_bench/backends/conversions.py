"""Converts a model's outputs to plain arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpu_bench.models.session import Tensor

KEYS = ".keys"  # ends the name of the array that holds a map's keys


def as_arrays(tensor: Tensor, value: Any, batch_size: int) -> dict[str, NDArray[Any]]:
    """Return one output as arrays by name, with any quantisation undone.

    A sequence is stacked. One whose shapes differ becomes `name[0]`, `name[1]` and so on, unless it holds an array for
    each sample. Maps become their values and `name.keys`.
    """
    name = tensor.name
    if value is None:  # an optional output
        value = []
    if isinstance(value, Mapping):
        value = [value]
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], Mapping):
        keys = sorted(value[0])
        rows = [[each[key] for key in keys] for each in value]
        return {name: np.array(rows), name + KEYS: np.array([keys] * len(rows))}
    if isinstance(value, (list, tuple)) and len({np.shape(each) for each in value}) > 1:
        if len(value) != batch_size or all(np.shape(each)[:1] == (batch_size,) for each in value):
            return {f"{name}[{index}]": np.asarray(each) for index, each in enumerate(value)}
        return {name: np.fromiter(value, object, len(value))}
    array = np.asarray(value)
    return {name: (array.astype(np.float32) - tensor.zero_point) * tensor.scale if tensor.is_quantised else array}
