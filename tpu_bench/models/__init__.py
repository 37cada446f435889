"""Models as files and as loaded Sessions: reading them, fixing their shapes, and counting their operations."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tpu_bench.engine.step import StepArgs

TOOLCHAIN_VARIABLE = "TPU_BENCH_TOOLCHAIN"  # JSON: the `python` and the `env` that a step's Sessions open in
FEED_FILE = "feed.arrays"  # beside a model's facts: an .npz of its samples, under a name that --clear-npz spares


class Request(StepArgs):
    """What a case asks of its model."""

    precision: str  # that the model is to have
    shapes: tuple[tuple[int, ...], ...] | None = None
    sizes: dict[str, int] = {}  # in place of `shapes`, by name  # noqa: RUF012
    dynamic: bool = False  # then only the batch size is fixed, and the others are those to time and to count at
    batch_axes: tuple[int | None, ...] | None = None  # the case's `batch_axis`, for each input
    sweeps_batches: bool = False
    values: dict[str, Any] = {}  # the case's `input_values`  # noqa: RUF012
    values_at: tuple[str, int] = ("", 0)
    model_at: tuple[str, int] = ("", 0)


class FactsArgs(StepArgs):
    """Of any step that writes a model at one shape, and its facts."""

    request: Request
    destination: Path
    facts: Path
    about_samples: dict[str, Any]  # `has_samples`, if a later step writes FEED_FILE; else `why_no_samples`


class FixShapesArgs(FactsArgs):
    source: Path
    converted: Path | None = None  # the facts of the model that it was converted from


class FrameworkArgs(FactsArgs):
    format: str
    source: dict[str, Any]  # the case's `model`. A model of the Hub has the `folder` that it is downloaded to
    python: str = ""  # of the toolchain that was made for the framework, if it runs there


class EnvironmentArgs(StepArgs):
    name: str
    pip: tuple[str, ...]


def batch_in(facts: Mapping[str, Any]) -> int | None:
    axes = zip(facts["inputs"], facts["batch_axes"], strict=True)
    return next((shape[axis] for (_, shape, _), axis in axes if axis is not None), None)


def runtime_file(artifact: Path) -> Path:
    """Says which runtime an artifact was built and tried with, for --against."""
    return artifact.with_name(f"runtime-{artifact.stem}.json")


def weights_file(graph: Path) -> Path:
    """Only an ONNX model of over 2 GiB has one."""
    return graph.with_name(f"{graph.name}.data")
