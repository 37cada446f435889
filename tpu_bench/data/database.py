"""An LMDB of Datums. The folder counts as finished only once it holds `info.yaml`."""

from __future__ import annotations

import io
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import lmdb
import numpy as np
import yaml
from numpy.typing import NDArray

from tpu_bench.data import datum, image
from tpu_bench.data.casting import gives_pixels
from tpu_bench.data.layout import DATA_FILE, DIGESTS_FILE, INFO_FILE, PIXELS_VERSION
from tpu_bench.errors import BenchError, InputError, Location
from tpu_bench.system.files import MIB

# Bounds what is held in memory, both of unwritten values and of mapped pages.
_WINDOW_BYTES = 16 * MIB
_open: dict[str, lmdb.Environment] = {}
_readers: Counter[str] = Counter()


Feed = Mapping[str, NDArray[Any]]  # what one run of a model takes for one sample, by input
UNNAMED = ""  # stands for a model's only input


class Pixels(dict[str, NDArray[Any]]):
    """The Feed of an `input` that `gives_pixels`."""


class Sample(NamedTuple):
    name: str
    feeds: Sequence[Feed]  # a pair of sentences has two
    label: Any


def pack(tensors: NDArray[Any] | Sequence[Feed], label: Any) -> bytes:
    """A Datum holds one tensor, so named ones go into it as an `.npz` file."""
    if isinstance(tensors, np.ndarray):
        return datum.encode(tensors, label)
    named: dict[str, Any] = {f"{run}/{name}": array for run, feed in enumerate(tensors) for name, array in feed.items()}
    np.savez(file := io.BytesIO(), **named)
    return datum.encode(np.frombuffer(file.getvalue(), np.uint8), label, encoded=True)


def _unpack(name: str, message: memoryview, options: Mapping[str, Any]) -> Sample:
    tensor, label, encoded = datum.decode(message)
    if not encoded:
        feed = {UNNAMED: image.normalised(tensor, options) if image.stores_pixels(options) else tensor}
        return Sample(name, [Pixels(feed) if gives_pixels(options) else feed], label)
    feeds: dict[str, dict[str, NDArray[Any]]] = defaultdict(dict)
    for key, array in np.load(io.BytesIO(tensor.tobytes())).items():
        run, _, input_name = key.partition("/")
        feeds[run][input_name] = array
    return Sample(name, list(feeds.values()), label)


class Writer:
    """Appends Datums, growing the map as needed."""

    def __init__(self, folder: str | Path) -> None:
        self._folder = str(folder)
        self._map_size = 4 * _WINDOW_BYTES
        self._pending: list[tuple[bytes, bytes]] = []
        self._pending_bytes = 0
        self.count = 0

    def put(self, name: str, message: bytes) -> None:
        self._pending.append((datum.key_of(self.count, name), message))
        self._pending_bytes += len(message)
        self.count += 1
        if self._pending_bytes > _WINDOW_BYTES:
            self._commit()

    def close(self) -> None:
        self._commit()
        with open(f"{self._folder}/{DATA_FILE}", "rb") as file:
            os.fsync(file.fileno())

    def _commit(self) -> None:
        """Each commit opens the database anew, which lets go of the pages that the last one mapped."""
        try:
            environment = lmdb.open(self._folder, map_size=self._map_size, lock=False, sync=False)
            with environment, environment.begin(write=True) as transaction:
                if transaction.cursor().putmulti(self._pending, append=True)[1] < len(self._pending):
                    raise BenchError("there is a database here already; delete it first", Location(self._folder))
        except lmdb.MapFullError:
            self._map_size *= 2
            self._commit()
        except lmdb.Error as error:
            message = f"cannot write the database (is the disk full?): {error}"
            raise BenchError(message, Location(self._folder)) from error
        self._pending, self._pending_bytes = [], 0


@contextmanager
def reading(folder: str | Path) -> Iterator[lmdb.Transaction[memoryview]]:
    """A process may have a database open only once, so its readers share that."""
    path = os.path.realpath(folder)
    try:
        if path not in _open:
            _open[path] = lmdb.open(path, readonly=True, lock=False)
        _readers[path] += 1
        try:
            with _open[path].begin(buffers=True) as transaction:
                yield transaction
        finally:
            _readers[path] -= 1
            if not _readers[path]:
                _open.pop(path).close()
    except lmdb.Error as error:
        raise BenchError(f"this database is damaged ({error}); run `tpu-bench lmdb`", Location(str(folder))) from error


class Database:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        where = Location(str(folder))
        if not (self.folder / INFO_FILE).is_file():
            raise InputError("this database was never finished; run `tpu-bench lmdb`", where)
        self.info: dict[str, Any] = yaml.safe_load((self.folder / INFO_FILE).read_bytes())
        if self.info["version"] > PIXELS_VERSION:
            raise InputError(f"a newer tpu-bench wrote this database (format {self.info['version']})", where)

    def digests(self) -> list[str]:
        """Return a digest of each sample's source file, by which two databases can be checked for overlap."""
        return (self.folder / DIGESTS_FILE).read_text().split()

    def samples(self, indexes: Sequence[int] | None = None) -> Iterator[Sample]:
        remaining = iter(range(self.info["count"]) if indexes is None else indexes)
        options = self.info.get("input", {})
        index = next(remaining, None)
        while index is not None:
            # Reopening lets go of the pages that were read.
            with reading(self.folder) as transaction:
                cursor = transaction.cursor()
                mapped = 0
                while index is not None and mapped < _WINDOW_BYTES:
                    prefix = datum.key_of(index)[:-1]
                    if not cursor.set_range(prefix) or not (key := bytes(cursor.key())).startswith(prefix):
                        raise BenchError(f"sample {index} is missing from the database", Location(str(self.folder)))
                    mapped += len(message := cursor.value())
                    yield _unpack(key[len(prefix) :].decode(errors="replace"), message, options)
                    index = next(remaining, None)
