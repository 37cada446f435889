"""The `arrays` preprocessor: samples that are tensors already, for a model with any inputs."""

from __future__ import annotations

import io
import math
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from tpu_bench.data.datasets import Dataset, Entry, in_folder
from tpu_bench.errors import InputError, Location
from tpu_bench.system.files import GIB
from tpu_bench.tree.checks import Check, map_of, text, whole

if TYPE_CHECKING:
    from tpu_bench.data.database import Feed

MAX_SAMPLE_BYTES = GIB

options: Mapping[str, Check[Any]] = {"label_column": text, "label_names": map_of(whole(0))}
packages = required = ()


def open_dataset(location: Path, options: Mapping[str, Any]) -> Dataset:
    from tpu_bench.data.image_sets import listed_in
    from tpu_bench.data.metadata import listed_in_metadata

    if "label_column" in options:
        return listed_in_metadata(location, options)
    if (labels := Path(options["source"].get("labels", location / "val.txt"))).is_file():
        return listed_in(labels, location, options.get("label_names", {}))
    files = sorted(file for file in location.glob("[!.]*") if file.suffix.lower() in (".npy", ".npz"))
    if not files:
        raise InputError("found no .npy or .npz file here; give a folder with one a sample", Location(str(location)))
    return in_folder(location, [Entry(file.name, None) for file in files])


def convert(content: bytes, options: Mapping[str, Any]) -> list[Feed]:
    import numpy as np

    from tpu_bench.data.database import UNNAMED

    try:
        if not content.startswith(b"PK"):
            _refuse_too_large([io.BytesIO(content)])
            return [{UNNAMED: np.load(io.BytesIO(content))}]
        loaded = np.load(io.BytesIO(content))
        _refuse_too_large(map(loaded.zip.open, loaded.zip.namelist()))
        return [dict(loaded)]
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError("this is not a NumPy file of numbers or of text (`dtype=str`), or it is corrupt") from None


def _refuse_too_large(files: Iterable[IO[bytes]]) -> None:
    """NumPy reserves what a header asks for before it reads on."""
    from numpy.lib import format as npy

    sizes = []
    for file in files:
        read_header: Any = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        sizes.append(math.prod(shape) * dtype.itemsize)
    if not sizes or min(sizes) < 0 or sum(sizes) > MAX_SAMPLE_BYTES:
        raise InputError("it holds no array, or more than the limit of 1 GiB")
