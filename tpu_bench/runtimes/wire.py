"""A message between a step and a runtime's process: JSON, then the bytes of each array that it holds.

Pickle would tie both sides to one version of NumPy.
"""

from __future__ import annotations

import json
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray


def send(connection: Connection, message: object) -> None:
    arrays: list[NDArray[Any]] = []
    connection.send_bytes(json.dumps(_plain(message, arrays), default=str).encode())
    for array in arrays:
        connection.send_bytes(array.tobytes())


def receive(connection: Connection) -> Any:
    def restored(found: dict[str, Any]) -> Any:
        if "pairs" in found:
            return dict(found["pairs"])
        if "items" in found:
            return np.array(found["items"], object).reshape(found["shape"])
        return np.frombuffer(connection.recv_bytes(), found["dtype"]).reshape(found["shape"]).copy()

    return json.loads(connection.recv_bytes(), object_hook=restored)


def _plain(value: object, arrays: list[NDArray[Any]]) -> object:
    """Every JSON object stands for a map or an array. A model's map may have numbers for keys."""
    if isinstance(value, dict):
        return {"pairs": [[_plain(key, arrays), _plain(each, arrays)] for key, each in value.items()]}
    if isinstance(value, (list, tuple)):
        return [_plain(each, arrays) for each in value]
    if not isinstance(value, np.ndarray):
        return value.item() if isinstance(value, np.generic) else value
    if value.dtype == object:
        return {"items": _plain(value.ravel().tolist(), arrays), "shape": value.shape}
    arrays.append(value)
    return {"dtype": value.dtype.str, "shape": value.shape}
