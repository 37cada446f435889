"""`tpu_perf.io`: databases of Datums."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpu_bench.data import datum
from tpu_bench.data.database import Writer, reading


class LMDB_Dataset:
    def __init__(self, path: str, queuesize: int = 100, map_size: float = 20e6) -> None:
        """The sizes are accepted and not needed: the queue is bounded, and the map grows."""
        Path(path).mkdir(parents=True, exist_ok=True)
        self._writer: Writer | None = Writer(path)
        OPEN.append(self)

    def put(self, images: Any, labels: Any = None, keys: Any = None) -> None:
        """Store one array, or a list of them, with a label and a key for each."""
        if self._writer is None:
            raise ValueError("the database is closed")
        images = [images] if isinstance(images, np.ndarray) else list(images)
        for image, label, key in zip(images, _each(labels, len(images)), _each(keys, len(images)), strict=True):
            message = datum.encode(image, None if label is None else int(label))
            self._writer.put("" if key is None else str(key), message)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def __enter__(self) -> LMDB_Dataset:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


OPEN: list[LMDB_Dataset] = []  # so that the step can close those that a plugin did not


def _each(values: Any, count: int) -> list[Any]:
    return [values] * count if np.ndim(values) == 0 else list(values)


def lmdb_data(path: str) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield each key with its array."""
    with reading(path) as transaction:
        for key, message in transaction.cursor():
            yield bytes(key).decode(errors="replace"), datum.decode(message)[0]
