"""The precision that a model file really has: that of its narrowest weights."""

from __future__ import annotations

import mmap
import os
import struct
from contextlib import suppress
from functools import cache
from pathlib import Path

from tpu_bench.models.formats import litert, onnx
from tpu_bench.tree.model_source import LITERT

_NARROWEST_FIRST = ("INT2", "INT4", "FP4", "INT8", "FP8", "INT16", "FP16", "BF16", "FP32", "FP64")


def precision_of(file: Path, file_format: str) -> str:
    """A file that cannot be read counts as FP32. The step that loads it says what is wrong."""
    with suppress(OSError, ValueError, IndexError, TypeError, struct.error):
        if file.is_file():
            return _precision_of(file, file_format, os.stat(file).st_ctime_ns)
    return "FP32"


@cache
def _precision_of(file: Path, file_format: str, _changed: int) -> str:
    with file.open("rb") as opened:
        content = memoryview(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ))
    found = (litert if file_format == LITERT else onnx).weight_precisions(content)
    return next((each for each in _NARROWEST_FIRST if each in found), "FP32")
