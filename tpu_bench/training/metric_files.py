"""Reads one key's values from a training run's metrics file, whichever kind it is."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tpu_bench.errors import InputError, Location, import_extra
from tpu_bench.system.files import MIB, parse_json, read_text
from tpu_bench.system.numerals import read_float
from tpu_bench.training.lines import Lines
from tpu_bench.training.metric_table import STEP, Point, Table, no_such_key

MAX_DOCUMENT_BYTES = 128 * MIB


def all_points(path: str | Path, key: str) -> Iterator[Point]:
    if _is_tensorboard(path):
        return _events(str(path), key)
    return _in_document(str(path), key) if _is_document(path) else Table(path).points(key, backwards=False)


def last_points(path: str | Path, key: str, count: int | None) -> list[Point]:
    """Return at most `count`, oldest first. A text file is read from its end, and no further than needed."""
    if _is_tensorboard(path) or count is None or _is_document(path):
        return list(deque(all_points(path, key), count))
    return list(islice(Table(path).points(key, backwards=True), count))[::-1]


def last_step(path: str | Path) -> float | None:
    """Return the step that a text file runs to, whatever its last line holds."""
    with suppress(InputError):
        return None if _is_tensorboard(path) or _is_document(path) else Table(path).last_step()
    return None


def _is_document(path: str | Path) -> bool:
    """One JSON value over many lines, or a list, as against an object on each line."""
    first = next((line.strip() for _, line in Lines(path).forwards() if line.strip()), "")
    return first in ("{", "[") or bool(re.match(r"\[\s*\{|\{.*\"log_history\"", first))


def _in_document(path: str, key: str) -> Iterator[Point]:
    """A list of objects, or the `trainer_state.json` of Hugging Face's Trainer."""
    data = parse_json(read_text(path, MAX_DOCUMENT_BYTES), Location(path))
    rows = data.get("log_history") if isinstance(data, dict) else data
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        message = "this JSON must be a list of objects, hold `log_history`, or have an object a line"
        raise InputError(message, Location(path))
    if not any(key in row for row in rows):
        raise no_such_key(key, {name for row in rows for name in row}, path)
    for row in (row for row in rows if key in row):
        step, value = (None if x not in row else read_float(str(row[x]), f"`{x}`", Location(path)) for x in (STEP, key))
        yield Point(step, value or 0.0)


def _is_tensorboard(path: str | Path) -> bool:
    return os.path.isdir(path) or "tfevents" in os.path.basename(path)


def _events(path: str, key: str) -> Iterator[Point]:
    loader = import_extra("tensorboard.backend.event_processing.event_file_loader", "tensorboard")
    tensors = import_extra("tensorboard.util.tensor_util", "tensorboard")
    files = sorted(Path(path).glob("*tfevents*")) if os.path.isdir(path) else [Path(path)]
    if not files or not files[0].is_file():
        raise InputError("found no TensorBoard event file here", Location(path))
    keys = set()
    for file in files:
        for event in loader.EventFileLoader(str(file)).Load():
            for value in event.summary.value:
                keys.add(value.tag)
                if value.tag == key:
                    if (array := tensors.make_ndarray(value.tensor)).size != 1:
                        raise InputError(f"{key!r} is not a scalar", Location(str(file)))
                    yield Point(float(event.step), float(array.item()))
    if key not in keys:
        raise no_such_key(key, keys, path)
