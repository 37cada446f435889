"""Reads a `.tflite` file's FlatBuffer. The numbers of its fields and types are those of LiteRT's schema."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Any, NamedTuple

from tpu_bench.errors import InputError, Location

_TYPES = {0: "float32", 1: "float16", 2: "int32", 3: "uint8", 4: "int64", 5: "object", 6: "bool", 7: "int16"}
_TYPES |= {8: "complex64", 9: "int8", 10: "float64", 11: "complex128", 12: "uint64", 15: "uint32", 16: "uint16"}
_FLOATS = {0: "FP32", 1: "FP16", 10: "FP64", 18: "BF16"}
_QUANTISED = {3: "INT8", 9: "INT8", 7: "INT16", 17: "INT4", 19: "INT2", 20: "INT4", 21: "FP8", 22: "FP8"}


class Port(NamedTuple):
    """An input or an output."""

    name: str
    shape: list[int]
    signature: list[int]  # -1 where a size is open
    dtype: str
    scale: float
    zero_point: int


class _Table(NamedTuple):
    content: memoryview
    start: int

    def _at(self, place: int, kind: str) -> Any:
        return struct.unpack_from(f"<{kind}", self.content, place)[0]

    def _place(self, field: int) -> int:
        fields, slot = self.start - self._at(self.start, "i"), 4 + 2 * field
        offset: int = self._at(fields + slot, "H") if slot < self._at(fields, "H") else 0
        return offset and self.start + offset

    def _followed(self, place: int) -> int:
        return place and place + int(self._at(place, "I"))

    def number(self, field: int, kind: str) -> int:
        return int(self._at(place, kind)) if (place := self._place(field)) else 0

    def length(self, field: int) -> int:
        return int(self._at(start, "I")) if (start := self._followed(self._place(field))) else 0

    def numbers(self, field: int, kind: str) -> list[Any]:
        start = self._followed(self._place(field))
        return list(struct.unpack_from(f"<{self.length(field)}{kind}", self.content, start + 4))

    def table(self, field: int) -> _Table | None:
        return _Table(self.content, start) if (start := self._followed(self._place(field))) else None

    def tables(self, field: int) -> list[_Table]:
        start = self._followed(self._place(field))
        return [_Table(self.content, self._followed(start + 4 + 4 * index)) for index in range(self.length(field))]


def _model(content: memoryview) -> _Table:
    if bytes(content[4:8]) != b"TFL3":
        is_a_pointer = b"git-lfs" in bytes(content[:99])
        raise ValueError("it is a Git LFS pointer; run `git lfs pull`" if is_a_pointer else "it lacks the mark TFL3")
    return _Table(content, struct.unpack_from("<I", content)[0])


def weight_precisions(content: memoryview) -> set[str]:
    model, found = _model(content), set()
    is_filled = [bool(buffer.length(0) or buffer.number(2, "Q")) for buffer in model.tables(4)]
    for tensor in (tensor for graph in model.tables(2) for tensor in graph.tables(0)):
        if is_filled[tensor.number(2, "I")] and sum(size > 1 for size in tensor.numbers(0, "i")) > 1:
            has_a_scale = (quantisation := tensor.table(4)) and (quantisation.length(2) or quantisation.table(5))
            found.add((_QUANTISED if has_a_scale else _FLOATS).get(tensor.number(1, "b"), ""))
    return found


def ports(file: Path) -> tuple[list[Port], list[Port]]:
    """Return the inputs and the outputs."""
    try:
        graph = _model(memoryview(file.read_bytes())).tables(2)[0]
        tensors = graph.tables(0)
        return [_port(tensors[x]) for x in graph.numbers(1, "i")], [_port(tensors[x]) for x in graph.numbers(2, "i")]
    except (OSError, ValueError, IndexError, struct.error) as error:
        cause = error if isinstance(error, (OSError, ValueError)) else "it is damaged"
        raise InputError(f"cannot be read as a LiteRT model: {cause}", Location(str(file))) from error


def _port(tensor: _Table) -> Port:
    name, shape, quantisation = bytes(tensor.numbers(3, "B")).decode(), tensor.numbers(0, "i"), tensor.table(4)
    if (dtype := _TYPES.get(tensor.number(1, "b"))) is None:
        raise ValueError(f"the type of {name!r} cannot be fed or read")
    scales, zeros = (quantisation.numbers(2, "f"), quantisation.numbers(3, "q")) if quantisation else ([], [])
    return Port(name, shape, tensor.numbers(7, "i") or shape, dtype, (scales or [1.0])[0] or 1.0, (zeros or [0])[0])
