"""For `check`: opens a case's models as its first steps would, and writes nothing."""

from __future__ import annotations

import json
import os
import tempfile
from contextlib import redirect_stdout
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from tpu_bench.backends.in_process import InProcessBackend
from tpu_bench.engine.step import Step, arguments_of
from tpu_bench.errors import note
from tpu_bench.models import FixShapesArgs, FrameworkArgs
from tpu_bench.plan import Options, Plan
from tpu_bench.stages import plan_stage
from tpu_bench.stages.origins import backend_of
from tpu_bench.tree import Case, Kind
from tpu_bench.tree.model_source import LITERT, ONNX

_OF_FILES = {"tpu_bench.models.graph:fix_shapes": ONNX, "tpu_bench.models.litert:fix_shapes": LITERT}
_OF_FRAMEWORKS = ("tpu_bench.models.conversion:convert", "tpu_bench.models.recipe:write_recipe")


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
            _check_file(args := _arguments(step, FixShapesArgs), _OF_FILES[function])
            _check_runtime(plan, args.source)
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


def _check_runtime(plan: Plan, file: Path) -> None:
    """A device may be in use, and a toolchain need not be made yet."""
    backend = backend_of(plan.case)
    if not isinstance(backend, InProcessBackend) or not backend.loads_model_files:
        return
    if not plan.case.toolchain and not backend.devices(plan):
        _try_loading(json.dumps(backend.session(plan)), file)


@lru_cache(maxsize=64)
def _try_loading(session: str, file: Path) -> None:
    from tpu_bench.models.trial import try_loading

    try_loading(json.loads(session), file)


@lru_cache(maxsize=1)
def _loaded(file: Path) -> Any:
    from tpu_bench.models.onnx_file import load_model

    return load_model(str(file))


def _check_framework(step: Step) -> None:
    from tpu_bench.models import conversion, framework

    with framework.loaded(args := _arguments(step, FrameworkArgs), step.env, is_quiet=True) as model:
        if step.command[-2] == _OF_FRAMEWORKS[0]:
            with tempfile.TemporaryDirectory() as scratch, redirect_stdout(None):
                conversion.export(model, args.format, Path(scratch))
