"""The config of a case for a model file, or for a function that builds a model."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tpu_bench.backends.native import LITE_RT
from tpu_bench.backends.onnxruntime import SESSION
from tpu_bench.cli.starters import config_text
from tpu_bench.errors import InputError, Location, locating, warn
from tpu_bench.models import Request, graph, litert
from tpu_bench.models.batch_axis import stated_batch_axes
from tpu_bench.models.formats.precision import precision_of
from tpu_bench.models.framework import LoadedModel, start_framework
from tpu_bench.models.onnx_file import load_model
from tpu_bench.models.shapes import Axes, named_batch_axes, size_names
from tpu_bench.models.trial import try_loading
from tpu_bench.plan import versions
from tpu_bench.runtimes.declared import Declared
from tpu_bench.stages.frameworks import converters_python
from tpu_bench.system.files import read_text
from tpu_bench.system.python_files import MAX_FILE_BYTES
from tpu_bench.system.size_names import BATCH, PAST, SEQUENCE
from tpu_bench.tree import model_source
from tpu_bench.tree.config_file import CONFIG_NAME
from tpu_bench.tree.loader import Node
from tpu_bench.tree.model_source import JAX, LITERT, ONNX, TORCH, Source

LANGUAGE_MODEL = [{BATCH: 1, SEQUENCE: 128, PAST: 0}, {BATCH: 1, SEQUENCE: 1, PAST: 128}]
_BY_HAND = "; for a target that can load it, write the case yourself"
_ABOUT_IMAGES = """
# For {what}, describe your images:
# input:
#   preprocess: image
#   source: ../images     # from this folder; it has a val.txt, or one folder for each class
#   store: pixels         # a fifth of the room, and the same scores
#   resize: {resize}
#   crop: {crop}{layout}
#   mean: [0.485, 0.456, 0.406]
#   std: [0.229, 0.224, 0.225]
# harness: {{type: topk}}
"""


def file_case(folder: Path, name: str, file: Path, target: str) -> dict[Path, str]:
    """`target` is the zoo's default."""
    (source,) = model_source.models(Node(str(file), ""), "MODEL")
    if source.format == ONNX:
        model = load_model(str(file))
        with locating(Location(str(file))):
            inputs, axes = graph.declared_inputs(model), stated_batch_axes(model)
    else:
        inputs = litert.declared_inputs(file)
        axes = [None] * len(inputs)
    if source.format == ONNX and target == "cpu":
        try_loading({"open": SESSION}, file, _BY_HAND)
    elif source.format == LITERT and versions(*LITE_RT.packages):
        try_loading({"open": LITE_RT.opener}, file, _BY_HAND)
    keys: dict[str, Any] = {"name": name, "model": os.path.relpath(file, folder)}
    keys |= {"runs_on": ["litert", "openvino"]} if source.format == LITERT else {}
    return _case(folder, keys, inputs, axes, precision_of(file, source.format))


def function_case(folder: Path, name: str, file: Path, function: str) -> dict[Path, str]:
    imported = re.findall(r"(?m)^\s*(?:import|from)\s+(\w+)", read_text(file, MAX_FILE_BYTES))
    is_jax = "torch" not in imported and not {"jax", "flax", "equinox", "haiku"}.isdisjoint(imported)
    key, form = ("jax", JAX) if is_jax else ("torch", TORCH)
    source = Source(form, {key: f"{file}:{function}"})
    with converters_python(source) as python, start_framework(form, source.options, python, is_quiet=True) as framework:
        precision = "FP32"
        if framework.examples:
            precision = LoadedModel(framework, Request("")).precision
    model = {key: f"{os.path.relpath(file, folder)}:{function}"}
    keys: dict[str, Any] = {"name": name, "model": model if precision == "FP32" else {precision: model}}
    keys |= {} if precision == "FP32" else {"runs_on": ["xla"] if is_jax else ["torch", "torch-compile"]}
    return _case(folder, keys, framework.inputs, named_batch_axes(framework.inputs), precision)


def _case(folder: Path, keys: dict[str, Any], inputs: Sequence[Declared], axes: Axes, prec: str) -> dict[Path, str]:
    if not inputs:
        raise InputError("the model takes no input")
    text = config_text(keys | {"shapes": _shapes(inputs, axes), "precisions": [prec]})
    # A `?` fails the case until it is filled in: a guessed size would time the wrong work.
    if '"?"' in text:
        before, mark, after = text.rpartition("\nprecisions:")
        text = f"{before}  # replace each ? with the size to measure{mark}{after}"
        names = ", ".join(x.name for x, axis in zip(inputs, axes, strict=True) if "?" in _shape(x, axis))
        warn(f"the sizes of {names} are open; fill in `shapes`", Location(str(folder / CONFIG_NAME), len(keys) + 2))
    if len(shape := _shape(inputs[0], axes[0])) == 4:
        is_last = shape[3] in (1, 3) and shape[1] not in (1, 3)
        crop = size if isinstance(size := shape[1 if is_last else 2], int) else 224
        what = "accuracy, and for INT8 in `precisions`" if prec == "FP32" and "runs_on" not in keys else "accuracy"
        text += _ABOUT_IMAGES.format(what=what, resize=crop * 8 // 7, crop=crop, layout="\n#   layout: HWC" * is_last)
    return {folder / CONFIG_NAME: text}


def _shapes(inputs: Sequence[Declared], axes: Axes) -> list[Any]:
    names, shapes = size_names(inputs, axes) or [], list(map(_shape, inputs, axes))
    if set(names) == LANGUAGE_MODEL[0].keys():
        return LANGUAGE_MODEL
    if BATCH in names and names[1:] and len(inputs) > 1:
        return [dict.fromkeys([BATCH, *names], "?") | {BATCH: 1}]
    return [shapes[0] if len(shapes) == 1 else shapes]


def _shape(declared: Declared, batch_axis: int | None) -> list[int | str]:
    if declared.example is not None or declared.sizes is None:
        return list(["?"] if declared.example is None else declared.example)
    fixed = (size if isinstance(size, int) else None for size in declared.sizes)
    return [
        (size or 1) if axis == (batch_axis or 0) else "?" if size is None else size for axis, size in enumerate(fixed)
    ]
