"""Downloads, data sets, preprocessing and LMDB."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tpu_bench.engine.step import StepArgs
from tpu_bench.registry import Registry
from tpu_bench.tree import checks
from tpu_bench.tree.checks import Check
from tpu_bench.tree.sources import data_source, name_or_file

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tpu_bench.data.database import Feed
    from tpu_bench.data.datasets import Dataset


class DownloadArgs(StepArgs, omit_defaults=True):
    destination: Path
    sha256: str
    url: str = ""
    hub: str = ""  # with `file` and `revision`
    file: str = ""
    revision: str = ""
    wheel: str = ""  # perhaps with `tag`
    tag: str = ""


SNAPSHOT_LISTING = "files.json"  # beside a snapshot's folder, and written last: each file's digest


class SnapshotArgs(StepArgs):
    folder: Path
    repository: str
    revision: str


class PrepareArgs(StepArgs):
    folder: Path
    location: Path
    options: dict[str, Any]  # the case's `input`
    tool: str
    pick: int | None = None  # keep only so many samples, for calibration
    hold_out: bool = False  # and at most half of the set


class FeedArgs(StepArgs):
    destination: Path
    facts: Path
    location: Path
    options: dict[str, Any]  # the case's `input`
    dataset: str  # its name


class Preprocessor(Protocol):
    """Lists a data set, and turns each sample into tensors. Planning imports it, so heavy libraries load later."""

    options: Mapping[str, Check[Any]]  # the keys of `input` that it takes
    required: tuple[str, ...]
    packages: tuple[str, ...]  # a new version of one of these prepares the data again

    def open_dataset(self, location: Path, options: Mapping[str, Any]) -> Dataset: ...

    def convert(self, content: bytes, options: Mapping[str, Any]) -> NDArray[Any] | list[Feed]:
        """Return one tensor, or the named tensors of each time that the model runs for this sample."""


PREPROCESSORS: Registry[Preprocessor] = Registry(
    "preprocessor",
    {
        "image": "tpu_bench.data.image",
        "text": "tpu_bench.data.text:SINGLE",
        "sentence_pair": "tpu_bench.data.text:PAIR",
        "corpus": "tpu_bench.data.corpus",
        "arrays": "tpu_bench.data.arrays",
    },
    from_file="tpu_bench.data.from_file:FilePreprocessor",
)


def input_check(preprocessor: Preprocessor) -> Check[dict[str, Any]]:
    known: dict[str, Check[Any]] = {
        "preprocess": name_or_file(checks.text),
        "source": data_source,
        "classes": checks.count,
    }
    return checks.fields({**known, **preprocessor.options}, required=["source", *preprocessor.required])
