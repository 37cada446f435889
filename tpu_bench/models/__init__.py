"""Models as files and as loaded Sessions: reading them, fixing their shapes, and counting their operations."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tpu_bench.engine.step import StepArgs

TOOLCHAIN_VARIABLE = "TPU_BENCH_TOOLCHAIN"  # JSON: the `python` and the `env` that a step's Sessions open in
FEED_FILE = "feed.arrays"  # beside a model's facts: an .npz of its samples, under a name that --clear-npz spares


class FixShapesArgs(StepArgs):
    source: Path
    shapes: tuple[tuple[int, ...], ...] | None
    dynamic: bool  # then only the batch size is fixed, and `shapes` gives the sizes to time and to count at
    destination: Path
    facts: Path
    batch_axes: tuple[int | None, ...] | None = None  # the case's `batch_axis`, for each input
    sweeps_batches: bool = False
    values: dict[str, Any] = {}  # the case's `input_values`  # noqa: RUF012
    values_at: tuple[str, int] = ("", 0)
    has_samples: bool = False  # then a later step writes FEED_FILE
    why_no_samples: str = ""


def batch_in(facts: Mapping[str, Any]) -> int | None:
    axes = zip(facts["inputs"], facts["batch_axes"], strict=True)
    return next((shape[axis] for (_, shape, _), axis in axes if axis is not None), None)


def runtime_file(artifact: Path) -> Path:
    """Says which runtime an artifact was built and tried with, for --against."""
    return artifact.with_name(f"runtime-{artifact.stem}.json")
