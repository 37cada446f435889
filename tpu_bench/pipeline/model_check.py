"""For `check`: opens a case's models as its first steps would, and writes nothing."""

from __future__ import annotations

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from tpu_bench.engine.step import Step, arguments_of
from tpu_bench.errors import note
from tpu_bench.models import FixShapesArgs, FrameworkArgs
from tpu_bench.plan import Options
from tpu_bench.stages import plan_stage
from tpu_bench.tree import Case, Kind
from tpu_bench.tree.model_source import LITERT, ONNX

_OF_FILES = {"tpu_bench.models.graph:fix_shapes": ONNX, "tpu_bench.models.litert:fix_shapes": LITERT}
_OF_FRAMEWORKS = ("tpu_bench.models.conversion:convert", "tpu_bench.models.framework:write_recipe")


def check_models(case: Case) -> None:
    """One that is still to be downloaded, exported or given its toolchain is passed over."""
    if case.kind is not Kind.PORTABLE or (plan := plan_stage("build", case, Options())).unmet_requirement:
        return
    for step in plan.steps.values():
        if not step.is_built_in or (function := step.command[-2]) not in (*_OF_FILES, *_OF_FRAMEWORKS):
            continue
        if not all(plan.steps[need].shared for need in step.needs):
            continue
        if not all(map(os.path.exists, step.inputs)) or (case.toolchain and function == _OF_FRAMEWORKS[1]):
            note(f"{case.name}: its model is not opened until it is built")
        elif function in _OF_FILES:
            _check_file(_arguments(step, FixShapesArgs), _OF_FILES[function])
        else:
            _check_framework(step)


def _arguments(step: Step, kind: type[Any]) -> Any:
    return msgspec.convert(arguments_of(step), kind, dec_hook=lambda _, text: Path(text))


def _check_file(args: FixShapesArgs, model_format: str) -> None:
    from tpu_bench.models import graph, litert  # these load onnx

    if model_format == ONNX:
        graph.examine(args.source, _loaded(args.source), args.request)
    else:
        litert.examine(args.source, args.request)


@lru_cache(maxsize=1)
def _loaded(file: Path) -> Any:
    from tpu_bench.models.onnx_file import load_model

    return load_model(str(file))


def _check_framework(step: Step) -> None:
    from tpu_bench.models.framework import loaded

    with loaded(_arguments(step, FrameworkArgs), step.env, is_quiet=True):
        pass
