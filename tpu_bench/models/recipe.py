"""The artifact of a PyTorch or JAX model: how to build it, and what must come of that."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from tpu_bench.errors import BenchError, short_path
from tpu_bench.models import FrameworkArgs, Request
from tpu_bench.models.framework import Framework, LoadedModel, loaded
from tpu_bench.models.runtime_process import RuntimeProcess
from tpu_bench.models.session import OPEN
from tpu_bench.system.files import read_json, write_json

SUFFIX = ".recipe"


def write_recipe(args: FrameworkArgs) -> None:
    """The first build step on a target that runs the framework itself."""
    with loaded(args) as model:
        recipe = _recipe_of(model)
    write_json(args.facts, model.facts | args.about_samples | {"weight_bytes": model.survey["weight_bytes"]})
    write_json(args.destination, recipe)


def check_recipe(file: Path, process: RuntimeProcess) -> None:
    """An earlier night's recipe runs today's code, which may find a file that was not there then."""
    old = read_json(file)
    with Framework(process, old["source"]) as framework:
        now = json.loads(json.dumps(_recipe_of(LoadedModel(framework, msgspec.convert(old["request"], Request)))))
    if changed := sorted(name for name, _ in now["files"].items() ^ old["files"].items()):
        raise BenchError(f"{short_path(changed[0])} has changed since this model was built")
    if any(old[key] != value for key, value in now.items()):
        raise BenchError("the model's code does other work than when it was built")


def _recipe_of(model: LoadedModel) -> dict[str, Any]:
    request, pairs = model.request, zip(model.inputs, model.dynamic_axes, strict=True)
    return {
        "version": 1,
        "source": model.framework.source,
        "request": msgspec.to_builtins(structs.replace(request, model_at=("", 0), values_at=("", 0))),
        "shapes": [tensor.shape for tensor in model.inputs],
        "inputs": [(tensor.name, _opened(tensor.shape, axes), tensor.dtype) for tensor, axes in pairs],
        "outputs": [
            (name, _opened(x.shape, range(x.ndim) if request.dynamic else ()), str(x.dtype))
            for name, x in model.outputs.items()
        ],
        "files": model.framework.call("framework:files_read"),
        **model.survey,
    }


def _opened(shape: Sequence[int], axes: Sequence[int]) -> list[int]:
    return [OPEN if axis in axes else size for axis, size in enumerate(shape)]
