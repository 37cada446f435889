"""Accuracy metrics."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tpu_bench.backends import Model
from tpu_bench.data.layout import database_files
from tpu_bench.engine.step import StepArgs
from tpu_bench.errors import InputError, suggestion
from tpu_bench.harness.declarations import Declarations
from tpu_bench.registry import Registry
from tpu_bench.results.record import Metric
from tpu_bench.system.python_files import python_name
from tpu_bench.timing import MeasureArgs
from tpu_bench.tree.checks import Check

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tpu_bench.backends.batches import Outputs
    from tpu_bench.data.database import Sample


Options = Mapping[str, Any]


class ScoredData(StepArgs):
    """What decides the samples that a case is scored on."""

    model: Model
    database: Path | None  # with none, noise
    smoke: bool
    limit: int | None
    noise_like: Path | None = None  # the facts of the FP32 model, whose noise a model of another precision gets too

    @property
    def files(self) -> list[Path]:
        databases = filter(None, [self.database, self.model.calibration])
        own = filter(None, [self.model.file, self.model.facts, self.noise_like])
        return [*own, *(file for folder in databases for file in database_files(folder))]


class ReferenceArgs(StepArgs):
    data: ScoredData
    store: Path
    runtime: str  # tells one build of it from another
    renew: bool
    listing: Path  # it gets the files that hold these samples' references
    opener: str  # the Session of the format's own runtime


class ScoreArgs(MeasureArgs):
    session: dict[str, Any]
    harness: dict[str, Any]
    declared: Declarations
    data: ScoredData
    predictions: Path
    reference: Path | None  # the FP32 variant's `predictions`, which may be this very file
    kept_references: Path | None  # the `listing`, for a harness that `compares_outputs`

    @property
    def inputs(self) -> list[Path]:
        others = self.kept_references, self.reference if self.reference != self.predictions else None
        return [self.session["artifact"], *self.data.files, *filter(None, others)]


class Answer(NamedTuple):
    """What a model made of one sample. Each list has an entry for each of the sample's feeds."""

    sample: Sample
    outputs: list[Outputs]
    reference: list[Outputs] | None = None  # for a harness that `compares_outputs`


class Harness(ABC):
    """Planning imports a harness, so heavy libraries load inside its methods."""

    metrics: tuple[str, ...]  # the columns that it fills, the main one first
    options: Mapping[str, Check[Any]] = {}  # the keys of `harness` that it takes
    required: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()  # a new version of one of these scores again
    extra = ""  # the extra of tpu-bench that installs them
    compares_outputs = False  # with the kept ones of the FP32 graph on ONNX Runtime's CPU; it then needs no data

    @abstractmethod
    def predict(self, answer: Answer, options: Mapping[str, Any], dataset: Mapping[str, Any]) -> Any:
        """Reduce one sample's outputs to a small, JSON-like prediction."""

    @abstractmethod
    def score(
        self, predictions: Sequence[Any], labels: Sequence[Any], reference: Sequence[Any] | None
    ) -> dict[str, Metric]:
        """`reference` holds the FP32 variant's predictions for the same samples."""

    def review(
        self, predictions: list[Any], labels: Sequence[Any], last: Answer, options: Options, dataset: Options
    ) -> list[str]:
        """Look at the whole set before it is scored: settle `predictions` in place, refuse it, or return notes."""
        return []

    def doubts(self, metrics: Mapping[str, Metric], samples: int) -> list[str]:
        """Return the notes for a score that guessing would get too."""
        return []

    def is_right(self, prediction: Any, label: Any) -> bool | None:
        """Return None where a sample is not simply right or wrong."""
        return None


def chosen_output(outputs: Outputs, options: Mapping[str, Any]) -> NDArray[Any]:
    if (name := options.get("output", next(iter(outputs)))) not in outputs:
        raise InputError(f"the model has no output {name!r}{suggestion(name, outputs, cutoff=0)}")
    return outputs[name]


def table_of(harness: str) -> str:
    return (in_file.name if (in_file := python_name(harness)) else harness).lower()


def file_tool(table: str) -> str:
    """Return the key in a Record's `tools` that holds the digest of the zoo's file that scored it."""
    return f"harness {table}"


_BUILT_IN = ("topk", "text_classification", "similarity", "coco", "perplexity", "wer", "agreement")
HARNESSES: Registry[Harness] = Registry(
    "harness", {name: f"{__name__}.{name}:HARNESS" for name in _BUILT_IN}, from_file=f"{__name__}.from_file:FileHarness"
)
