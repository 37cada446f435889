"""The proto2 `Datum` message of Caffe and tpu-perf.

The format stores a float tensor value by value. The protobuf library takes 30 ms to fill one with a 224x224 image,
far longer than decoding the JPEG, so this codec treats that run of values as one NumPy array.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

DTYPES = [np.dtype(name) for name in ("<f4", "<f2", "i1", "u1", "<i2", "<u2", "<i4", "<u4")]

_CHANNELS, _HEIGHT, _WIDTH, _DATA, _LABEL, _FLOAT_DATA, _ENCODED, _SHAPE, _DTYPE = range(1, 10)
_JSON_LABEL = 16  # ours: a label that is no class number. Other readers pass over it.
_VARINT, _BYTES, _FIXED32 = 0, 2, 5
_FLOAT_TAG = _FLOAT_DATA << 3 | _FIXED32
_TAGGED_FLOAT = np.dtype([("tag", "u1"), ("value", "<f4")])
_UINT8 = 3


def key_of(index: int, name: str = "") -> bytes:
    # LMDB takes keys of up to 511 bytes.
    return b"%010d__%s" % (index, (name or " ").encode(errors="replace")[-499:])


def encode(array: NDArray[Any], label: Any = None, encoded: bool = False) -> bytes:
    """`encoded` marks an array that holds the bytes of a file."""
    if array.dtype not in DTYPES:
        raise ValueError(f"a Datum cannot hold {array.dtype}; it takes {', '.join(map(str, DTYPES))}")
    labelled = _number_field(_LABEL, label) if isinstance(label, int) else b""
    if label is not None and not labelled:
        labelled = _bytes_field(_JSON_LABEL, json.dumps(label).encode())
    if array.dtype == np.float32:
        floats = np.empty(array.size, _TAGGED_FLOAT)
        floats["tag"], floats["value"] = _FLOAT_TAG, array.ravel()
        content = [labelled, floats.tobytes()]
    else:
        content = [_bytes_field(_DATA, array.tobytes()), labelled]
    content += [_number_field(_ENCODED, 1)] if encoded else []
    shape = _bytes_field(1, b"".join(map(_varint, array.shape))) if array.shape else b""
    return b"".join([*content, _bytes_field(_SHAPE, shape), _number_field(_DTYPE, DTYPES.index(array.dtype))])


def decode(message: bytes | memoryview) -> tuple[NDArray[Any], Any, bool]:
    """Return the tensor, which does not share the message's memory, the label, and whether it is `encoded`."""
    try:
        return _decoded(dict(_fields(memoryview(message))))
    except (TypeError, LookupError, OverflowError, RecursionError):  # a field is of another type, or out of range
        raise ValueError("this is not a Datum") from None


def _decoded(found: dict[int, Any]) -> tuple[NDArray[Any], Any, bool]:
    if _FLOAT_DATA in found:
        array = np.array(found[_FLOAT_DATA])
    else:
        array = np.frombuffer(found.get(_DATA, b""), DTYPES[found.get(_DTYPE, _UINT8)]).copy()
    if _SHAPE in found:
        shape = list(_packed(dict(_fields(found[_SHAPE])).get(1, b"")))
    else:
        shape = [found.get(field, 1) for field in (_CHANNELS, _HEIGHT, _WIDTH)]
    label = json.loads(bytes(found[_JSON_LABEL])) if _JSON_LABEL in found else found.get(_LABEL)
    return array.reshape(shape), label, bool(found.get(_ENCODED))


def _varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def _number_field(field: int, value: int) -> bytes:
    return _varint(field << 3 | _VARINT) + _varint(value)


def _bytes_field(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | _BYTES) + _varint(len(content)) + content


def _read_varint(message: memoryview, offset: int) -> tuple[int, int]:
    value = 0
    for length, byte in enumerate(message[offset : offset + 10], 1):
        value |= (byte & 0x7F) << 7 * (length - 1)
        if byte < 0x80:
            return value - (value >> 63 << 64), offset + length
    raise ValueError("the Datum is cut short")


def _packed(message: memoryview) -> Iterator[int]:
    offset = 0
    while offset < len(message):
        value, offset = _read_varint(message, offset)
        yield value


def _fields(message: memoryview) -> Iterator[tuple[int, Any]]:
    offset = 0
    while offset < len(message):
        if message[offset] == _FLOAT_TAG:
            floats = np.frombuffer(message, _TAGGED_FLOAT, (len(message) - offset) // _TAGGED_FLOAT.itemsize, offset)
            others = np.flatnonzero(floats["tag"] != _FLOAT_TAG)
            floats = floats[: others[0]] if len(others) else floats
            if not len(floats):
                raise ValueError("the Datum is cut short")
            yield _FLOAT_DATA, floats["value"]
            offset += floats.nbytes
            continue
        tag, offset = _read_varint(message, offset)
        value, offset = _read_varint(message, offset)
        if tag & 7 == _VARINT:
            yield tag >> 3, value
        elif tag & 7 == _BYTES and tag >> 3 != _FLOAT_DATA and 0 <= value <= len(message) - offset:
            yield tag >> 3, message[offset : offset + value]
            offset += value
        else:
            raise ValueError("this is not a Datum")
