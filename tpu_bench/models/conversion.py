"""The `convert` step: exports a PyTorch or JAX model to ONNX, and holds the result to the framework's own outputs."""

from __future__ import annotations

import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tpu_bench.errors import BenchError
from tpu_bench.models import FrameworkArgs
from tpu_bench.models.closeness import TOLERANCE, distance
from tpu_bench.models.framework import LoadedModel, loaded
from tpu_bench.models.large_weights import save_model
from tpu_bench.models.onnx_file import load_model
from tpu_bench.models.session import Arrays
from tpu_bench.results.record import shape_text
from tpu_bench.system.files import atomic_write, write_json
from tpu_bench.tree.targets import CPU_PROVIDER

_Outputs = dict[str, tuple[Any, Any]]  # the converted model's, and the framework's
_MOST_GROWTH = 8


def convert(args: FrameworkArgs) -> None:
    scratch = args.destination.with_name(".partial.export")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        with loaded(args) as model:
            exported = export(model, args.format, scratch)
        with atomic_write(args.destination) as partial:
            save_model(load_model(str(exported), is_an_input=False), scratch, partial, args.destination)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    write_json(args.facts, model.facts)


def export(model: LoadedModel, framework: str, folder: Path) -> Path:
    taken = {tensor.name for tensor in model.inputs}
    names = [f"output.{name}" if name in taken else name for name in model.outputs]
    assumed = model.framework.ask("export", model.example, model.dynamic_axes, names, file := folder / "model.onnx")
    _check(model, file, framework, assumed)
    return file


def _check(model: LoadedModel, exported: Path, framework: str, assumed: Sequence[int]) -> None:
    """Without optimisation, so that a fault of tonight's ONNX Runtime shows in its rows, and not here."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(exported, options, [CPU_PROVIDER])
    if (names := [each.name for each in session.get_inputs()]) != [tensor.name for tensor in model.inputs]:
        raise BenchError(f"the converted model takes other inputs: {', '.join(names)}")

    def both(arrays: Arrays) -> _Outputs:
        theirs, ours = model.framework.ask("run", arrays), session.run(None, dict(zip(names, arrays, strict=True)))
        return dict(zip(theirs, zip(ours, theirs.values(), strict=True), strict=True))

    trials = [both(model.example), both(other := model.batch(seed=1))]
    for outputs in trials:
        _compare(outputs, framework)
    for name in model.outputs:
        if all(x[name][1].size and np.isnan(x[name][1]).all() for x in trials):
            raise BenchError(f"the output {name!r} is NaN in {framework}, so the conversion cannot be checked")
    for arrays in _at_other_sizes(other, model.dynamic_axes, assumed):
        try:
            outputs = both(arrays)
        except Exception:  # a size that either refuses gives no wrong answer; ONNX Runtime's errors have no base
            continue
        _compare(outputs, framework, f" at {shape_text(x.shape for x in arrays)}; leave out `dynamic_axes`")


def _compare(outputs: _Outputs, framework: str, where: str = "") -> None:
    for name, (converted, original) in outputs.items():
        print(f"{name} {list(original.shape)}: {(error := distance(converted, original)):.1e} from {framework}'s")
        if error > TOLERANCE:
            amount = f"by {error:.2%}" if converted.shape == original.shape else "in its shape"
            raise BenchError(f"converted to ONNX, the output {name!r} differs from {framework}'s {amount}{where}")


def _at_other_sizes(arrays: Arrays, open_axes: Sequence[Sequence[int]], assumed: Sequence[int]) -> Iterator[Arrays]:
    """An exporter follows one branch of a test of a size. Axes of one size change together, as tokens and mask do."""
    pairs = list(zip(arrays, open_axes, strict=True))
    for old in sorted({array.shape[axis] for array, axes in pairs for axis in axes} - {0}):
        for new in sorted({1, old // 2, old - 1, old + 1, 2 * old, *(end + x for end in assumed for x in (-1, 1))}):
            shapes = [
                [new if size == old and n in axes else size for n, size in enumerate(x.shape)] for x, axes in pairs
            ]
            if new > 0 and sum(map(math.prod, shapes)) <= _MOST_GROWTH * sum(x.size for x in arrays) + 4096:
                yield list(map(np.resize, arrays, shapes))
