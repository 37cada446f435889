"""Models as files and as loaded Sessions: reading them, fixing their shapes, and counting their operations."""

from pathlib import Path

from tpu_bench.engine.step import StepArgs


class FixShapesArgs(StepArgs):
    source: Path
    shapes: tuple[tuple[int, ...], ...] | None
    dynamic: bool  # then only the batch size is fixed, and `shapes` gives the sizes to time and to count at
    destination: Path
    facts: Path
