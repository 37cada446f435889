"""The first build step on every backend: reads an ONNX file, and fixes the shapes of its inputs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx.inliner
from onnx import external_data_helper

from tpu_bench.backends.operations import count_gops
from tpu_bench.backends.session import OPEN, Tensor
from tpu_bench.engine.child import report_input
from tpu_bench.errors import InputError, Location, counted
from tpu_bench.files import whole_file, write_json

_QUANTISED_OPERATORS = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits")
_HALF_FLOATS = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def fix_shapes(
    source: str, shapes: Sequence[Sequence[int]] | None, dynamic: bool, destination: str, facts: str
) -> None:
    """With `dynamic`, only the batch size is fixed, and `shapes` gives the sizes to time and to count at."""
    model = load_model(source)
    try:
        _refuse_other_precisions(model)
        inputs = graph_inputs(model)
        if shapes is not None and len(shapes) != len(inputs):
            names = ", ".join(value.name for value in inputs)
            raise InputError(f"`shapes` gives {counted(len(shapes), 'input')}, but the model takes {names}")
        declared = [onnx.TypeProto.FromString(value.type.SerializeToString()) for value in inputs]
        outputs = [onnx.ValueInfoProto.FromString(value.SerializeToString()) for value in model.graph.output]
        for index, value in enumerate(inputs):
            _set_shape(value, shapes[index] if shapes else default_shape(value))
        model = _with_inferred_shapes(model, outputs)
    except InputError as error:
        raise InputError(error.message, Location(source)) from error
    inputs = graph_inputs(model)
    described = [tensor_of(value)[:3] for value in inputs]
    write_json(facts, {"inputs": described, "gops": count_gops(model) or _gops_once_folded(model, destination)})
    if dynamic:
        for value, original in zip(inputs, declared, strict=True):
            for size, old in list(zip(value.type.tensor_type.shape.dim, original.tensor_type.shape.dim, strict=False))[
                1:
            ]:
                size.CopyFrom(old)
        model = _with_inferred_shapes(model, outputs)
    with whole_file(destination) as partial:
        partial.write_bytes(model.SerializeToString())


def _gops_once_folded(model: onnx.ModelProto, destination: str) -> float | None:
    """Exporters compute shapes inside the graph. Those become known once its constants are worked out."""
    from tpu_bench.backends.onnxruntime.simplify import simplified

    try:
        return count_gops(onnx.shape_inference.infer_shapes(simplified(model, Path(destination).parent)))
    except Exception:  # a model for another runtime need not load in this one
        return None


def load_model(path: str) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.graph.output:
            raise ValueError("it holds no graph")
        folder = os.path.dirname(path)
        tensors = filter(external_data_helper.uses_external_data, model.graph.initializer)
        files = {os.path.join(folder, external_data_helper.ExternalDataInfo(tensor).location) for tensor in tensors}
        for file in files:
            report_input(file)
        if sum(map(os.path.getsize, [path, *files])) > onnx.checker.MAXIMUM_PROTOBUF:
            raise ValueError("with its weights it is larger than the limit of 2 GiB")
        external_data_helper.load_external_data_for_model(model, folder)
    except Exception as error:  # protobuf, onnx and the file system each have their own
        cause = "it is a Git LFS pointer; run `git lfs pull`" if _is_lfs_pointer(path) else error
        raise InputError(f"cannot be read as an ONNX model: {cause}", Location(path)) from error
    return model


def _is_lfs_pointer(path: str) -> bool:
    if not os.path.isfile(path) or os.path.getsize(path) > 1024:
        return False
    with open(path, "rb") as file:
        return b"git-lfs" in file.read()


def opset_of(model: onnx.ModelProto) -> int:
    return int(next(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")))


def graph_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer}  # old files list them as inputs
    return [value for value in model.graph.input if value.name not in weights]


def declared_shape(value: onnx.ValueInfoProto) -> list[int | None]:
    return [size.dim_value if size.dim_value > 0 else None for size in value.type.tensor_type.shape.dim]


def tensor_of(value: onnx.ValueInfoProto) -> Tensor:
    if not value.type.HasField("tensor_type"):
        raise InputError(f"the model's {value.name!r} is a sequence or a map; only tensors are supported")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    return Tensor(value.name, tuple(size or OPEN for size in declared_shape(value)), str(dtype))


def default_shape(value: onnx.ValueInfoProto) -> list[int]:
    """An open batch size becomes 1. Any other open size changes the work too much to guess."""
    declared = declared_shape(value)
    if None in declared[1:] or not value.type.tensor_type.HasField("shape"):
        raise InputError(f"the input {value.name!r} has the open shape {_shape_text(declared)}; give `shapes`")
    return [size or 1 for size in declared]


def _shape_text(shape: Sequence[int | None]) -> str:
    return f"[{', '.join(str(size or '?') for size in shape)}]"


def _set_shape(value: onnx.ValueInfoProto, shape: Sequence[int]) -> None:
    declared = declared_shape(value)
    fits = len(declared) == len(shape) and all(old in (None, new) for old, new in zip(declared, shape, strict=True))
    if not fits and value.type.tensor_type.HasField("shape"):
        raise InputError(f"`shapes` asks for {list(shape)}, but the input {value.name!r} is {_shape_text(declared)}")
    value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))


def _with_inferred_shapes(model: onnx.ModelProto, declared: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    # An exporter's notes on inner shapes are for the example that it traced.
    del model.graph.value_info[:]
    for value in model.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    for value, original in zip(model.graph.output, declared, strict=True):
        if not value.type.tensor_type.HasField("shape"):
            value.CopyFrom(original)
    return model


def _refuse_other_precisions(model: onnx.ModelProto) -> None:
    """Its row would say FP32, and be wrong."""
    quantised = any(mark in node.op_type for node in model.graph.node for mark in _QUANTISED_OPERATORS)
    if quantised or any(tensor.data_type in _HALF_FLOATS for tensor in model.graph.initializer):
        kind = "already quantised" if quantised else "in half precision"
        raise InputError(f"the model is {kind}; give the FP32 model, from which each of `precisions` is built")
