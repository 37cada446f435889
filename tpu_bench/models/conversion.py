"""The `convert` step: exports a PyTorch or JAX model to ONNX, and holds the result to the framework's own outputs."""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np
import onnxruntime

from tpu_bench.errors import BenchError
from tpu_bench.models import FrameworkArgs
from tpu_bench.models.closeness import TOLERANCE, distance
from tpu_bench.models.framework import LoadedModel, loaded
from tpu_bench.models.large_weights import save_model
from tpu_bench.models.onnx_file import load_model
from tpu_bench.system.files import atomic_write, write_json
from tpu_bench.tree.targets import CPU_PROVIDER


def convert(args: FrameworkArgs) -> None:
    scratch = args.destination.with_name(".partial.export")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        with loaded(args) as model:
            taken = {tensor.name for tensor in model.inputs}
            names = [f"output.{name}" if name in taken else name for name in model.outputs]
            model.framework.ask("export", model.example, model.dynamic_axes, names, exported := scratch / "model.onnx")
            _check(model, exported, args.format)
        with atomic_write(args.destination) as partial:
            save_model(load_model(str(exported), is_an_input=False), scratch, partial, args.destination)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    write_json(args.facts, model.facts)


def _check(model: LoadedModel, exported: Path, framework: str) -> None:
    """Without optimisation, so that a fault of tonight's ONNX Runtime shows in its rows, and not here."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, compared = onnxruntime.InferenceSession(exported, options, [CPU_PROVIDER]), set()
    if (names := [each.name for each in session.get_inputs()]) != [tensor.name for tensor in model.inputs]:
        raise BenchError(f"the converted model takes other inputs: {', '.join(names)}")
    for arrays, theirs in (
        (model.example, model.outputs),
        (other := model.batch(seed=1), model.framework.ask("run", other)),
    ):
        ours = session.run(None, dict(zip(names, arrays, strict=True)))
        for converted, (name, original) in zip(ours, theirs.items(), strict=True):
            error = distance(converted, original) if converted.shape == original.shape else np.inf
            print(f"{name}: {error:.1e} from {framework}'s")
            if error > TOLERANCE:
                amount = f"by {error:.2%}" if converted.shape == original.shape else "in its shape"
                raise BenchError(f"converted to ONNX, the output {name!r} differs from {framework}'s {amount}")
            compared |= {name} if not original.size or not np.isnan(original).all() else set()
    if unchecked := [name for name in model.outputs if name not in compared]:
        raise BenchError(f"the output {unchecked[0]!r} is NaN in {framework}, so the conversion cannot be checked")
