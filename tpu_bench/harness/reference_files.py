"""The stored format of reference outputs: a folder for each model, and an `.npz` file for each sample.

The two keys are part of the format. Changing how one is made would drop what users have kept.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tpu_bench.backends.batches import Outputs
from tpu_bench.data.database import Feed
from tpu_bench.errors import BenchError, Location
from tpu_bench.system.files import atomic_write, data_digest, file_digest, read_json

FORMAT_VERSION = 1
RENEW = "`precision --renew-references`"
# What exporters and shape inference write about a graph. None of it changes an output.
_REMARKS = frozenset({"doc_string", "metadata_props", "value_info", "denotation", "data_location"})


class Reference(NamedTuple):
    outputs: list[Outputs]  # for each of the sample's feeds
    origin: str  # the runtime's version, and the day
    runtime: str  # a digest of its build
    inputs: Feed  # only the witness has them


def model_key(path: Path) -> str:
    """Return a digest of what a graph computes, and at which shapes. A new export of the same graph keeps it."""
    if path.suffix == ".recipe":
        return _recipes_key(read_json(path))
    if path.suffix == ".tflite":
        return file_digest(path)[:32]
    import onnx

    model, digest = onnx.load(path, load_external_data=False), hashlib.sha256()

    def add(message: Any) -> None:
        for field, value in message.ListFields():
            kind = message.DESCRIPTOR.name
            if field.name in _REMARKS or (field.name == "name" and kind in ("GraphProto", "NodeProto")):
                continue
            if kind == "GraphProto" and field.name == "output":
                value = [each.name for each in value]
            digest.update(f"{field.number}(".encode())
            if isinstance(value, bytes):
                digest.update(value)
            elif field.message_type and field.name != "output":
                for each in [value] if hasattr(value, "ListFields") else value:
                    add(each)
            else:
                digest.update(value.encode() if isinstance(value, str) else np.array(value).tobytes())
            digest.update(b")")

    for message in (*sorted(model.opset_import, key=lambda each: each.domain), *model.functions, model.graph):
        add(message)
    return digest.hexdigest()[:32]


def _recipes_key(recipe: Mapping[str, Any]) -> str:
    """Neither the zoo's place nor the framework's version is part of it."""
    source = recipe["source"]
    content = (
        [source["hub"], source["revision"]]
        if "hub" in source
        else [sorted(recipe["files"].values()), recipe["checksum"]]
    )
    function = str(source.get("torch") or source.get("jax") or "").rpartition(":")[2]
    arguments = {name: os.path.basename(str(each)) for name, each in source.get("args", {}).items()}
    return data_digest([content, function, arguments, source.get("class"), recipe["inputs"]])[:32]


def sample_key(feeds: Sequence[Feed]) -> str:
    digest = hashlib.sha256()
    for run, feed in enumerate(feeds):
        for name in sorted(feed):
            array = _storable(feed[name])
            digest.update(json.dumps([run, name, array.dtype.str, array.shape]).encode())
            digest.update(array.tobytes())
    return digest.hexdigest()[:32]


def write_reference(file: Path, reference: Reference) -> None:
    groups = [reference.inputs, *reference.outputs]
    about = {"version": FORMAT_VERSION, "key": file.stem, "origin": reference.origin, "runtime": reference.runtime}
    about["names"] = [list(group) for group in groups]
    arrays = (_storable(array) for group in groups for array in group.values())
    with atomic_write(file) as partial:
        np.savez(partial, *arrays, about=json.dumps(about))


def read_reference(file: Path) -> Reference:
    """A damaged file is never made again unasked, since today's runtime may be the broken one."""
    try:
        with open(file, "rb") as opened, np.load(opened) as stored:
            about = json.loads(stored["about"].item())
            if about["version"] > FORMAT_VERSION:
                raise BenchError(f"a newer tpu-bench wrote this (format {about['version']})", Location(str(file)))
            if about["key"] != file.stem:
                raise ValueError("it is another sample's")
            arrays = (stored[f"arr_{index}"] for index in range(len(stored)))
            inputs, *outputs = ({name: next(arrays) for name in names} for names in about["names"])
            return Reference(outputs, about["origin"], about["runtime"], inputs)
    except BenchError:
        raise
    except Exception as error:  # zipfile and NumPy have a dozen for a damaged file
        cause = error.strerror if isinstance(error, OSError) else "it is damaged"
        message = (
            f"this kept reference cannot be read ({cause}); restore it, or run {RENEW} on a runtime that you trust"
        )
        raise BenchError(message, Location(str(file))) from error


def _storable(array: NDArray[Any]) -> NDArray[Any]:
    """Python's strings could be stored only by pickling."""
    return array.astype(str) if array.dtype == object else array
