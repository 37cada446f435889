"""What a model predicted for each sample. A Record keeps it, so that any part of a data set can be scored again."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from tpu_bench.errors import InputError


class ScoredSample(NamedTuple):
    digest: str  # of the sample's source, since names such as line numbers shift when a data set changes
    label: Any
    prediction: Any


def pack_answers(samples: Iterable[ScoredSample]) -> bytes:
    return zlib.compress(json.dumps(list(samples), separators=(",", ":")).encode())


def unpack_answers(packed: bytes) -> list[ScoredSample]:
    try:
        return msgspec.json.decode(zlib.decompress(packed), type=list[ScoredSample])
    except (zlib.error, msgspec.DecodeError) as error:
        raise InputError(f"a row's stored `answers` are damaged ({error})") from None
