"""An ONNX file holds at most 2 GiB. A larger model's weights stay in one file beside it, and are never loaded."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

import onnx
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from tpu_bench.errors import InputError, Location
from tpu_bench.models import weights_file
from tpu_bench.models.onnx_file import all_tensors
from tpu_bench.system.files import MIB, atomic_write

_ALIGNMENT = 65536  # so that a runtime can map a tensor


def is_large(model: onnx.ModelProto) -> bool:
    return any(map(uses_external_data, all_tensors(model)))


def save_model(model: onnx.ModelProto, folder: Path, partial: Path, destination: Path) -> None:
    """Write a graph to `partial`. Weights that it has in `folder` go to those of `destination`, its later name."""
    if is_large(model):
        with atomic_write(weights := weights_file(destination)) as scratch, scratch.open("wb") as copy:
            for tensor in filter(uses_external_data, all_tensors(model)):
                info, digest = ExternalDataInfo(tensor), hashlib.sha1(usedforsecurity=False)
                start = copy.seek(-copy.tell() % _ALIGNMENT, os.SEEK_CUR)
                with open(file := folder / info.location, "rb") as original:
                    left = info.length or os.path.getsize(file) - (info.offset or 0)
                    original.seek(info.offset or 0)
                    while left and (block := original.read(min(left, 16 * MIB))):
                        left -= copy.write(block)
                        digest.update(block)
                if left:
                    raise InputError(f"it ends before the weights {tensor.name!r} do", Location(str(file)))
                # With the checksum, the graph's own file changes whenever a weight does.
                place = {"location": weights.name, "offset": start, "length": copy.tell() - start}
                del tensor.external_data[:]
                for key, value in (place | {"checksum": digest.hexdigest()}).items():
                    tensor.external_data.add(key=key, value=str(value))
    partial.write_bytes(model.SerializeToString())
