"""The step of a `concat_files` entry: joins the parts of a file that was split to fit a repository."""

from __future__ import annotations

import glob
import shutil

from tpu_bench.engine.child import report_input
from tpu_bench.engine.step import StepArgs
from tpu_bench.errors import BenchError, short_path
from tpu_bench.system.files import atomic_write


class ConcatArgs(StepArgs):
    patterns: list[str]
    output: str


def concatenate(args: ConcatArgs) -> None:
    parts = set()
    for pattern in args.patterns:
        report_input(pattern)
        if not (matches := glob.glob(pattern)):
            raise BenchError(f"no file matches {short_path(pattern)}")
        parts.update(matches)
    with atomic_write(args.output) as partial, partial.open("wb") as joined:
        for part in sorted(parts):
            report_input(part)
            with open(part, "rb") as file:
                shutil.copyfileobj(file, joined)
