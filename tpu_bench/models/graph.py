"""The first build step on every backend: fixes the shapes of a model's inputs, and notes its facts."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import onnx.inliner

from tpu_bench.errors import InputError, Location, counted, suggestion
from tpu_bench.models import FixShapesArgs
from tpu_bench.models.batch_axis import batch_axes, stated_batch_axes
from tpu_bench.models.onnx_file import all_tensors, declared_shape, graph_inputs, load_model, tensor_of
from tpu_bench.models.operations import count_gops
from tpu_bench.models.session import Tensor, example_inputs
from tpu_bench.system.files import atomic_write, write_json

_QUANTISED_OPERATORS = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits")
_OTHER_FLOATS: dict[int, str] = {
    onnx.TensorProto.FLOAT16: "half",
    onnx.TensorProto.BFLOAT16: "half",
    onnx.TensorProto.DOUBLE: "double",
}
_KEEPS_VALUES = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def fix_shapes(args: FixShapesArgs) -> None:
    source = str(args.source)
    model = load_model(source)
    try:
        _refuse_other_precisions(model)
        _make_weights_constant(model)
        inputs = graph_inputs(model)
        shapes, axes = _shapes_and_batch_axes(model, args)
        declared = [onnx.TypeProto.FromString(value.type.SerializeToString()) for value in inputs]
        open_axes = list(map(_open_axes, inputs, shapes))
        outputs = [onnx.ValueInfoProto.FromString(value.SerializeToString()) for value in model.graph.output]
        for value, shape in zip(inputs, shapes, strict=True):
            _set_shape(value, shape)
        model = _with_inferred_shapes(model, outputs)
    except InputError as error:
        raise InputError(error.message, Location(source)) from error
    inputs, table_sizes = graph_inputs(model), _table_sizes(model)
    _check_values(args, list(map(tensor_of, inputs)), table_sizes)
    facts = {
        "inputs": [tensor_of(value)[:3] for value in inputs],
        "batch_axes": axes,
        "open_axes": open_axes,
        "gops": count_gops(model) or _gops_once_folded(model, args.destination.parent),
        "table_sizes": table_sizes,
        "values": args.values,
        "has_samples": args.has_samples,
        "why_no_samples": args.why_no_samples,
    }
    write_json(args.facts, facts)
    if args.dynamic:
        for value, original, batch_axis in zip(inputs, declared, axes, strict=True):
            sizes = zip(value.type.tensor_type.shape.dim, original.tensor_type.shape.dim, strict=False)
            for axis, (size, old) in enumerate(sizes):
                if axis != batch_axis:
                    size.CopyFrom(old)
        model = _with_inferred_shapes(model, outputs)
    with atomic_write(args.destination) as partial:
        partial.write_bytes(model.SerializeToString())


def _shapes_and_batch_axes(
    model: onnx.ModelProto, args: FixShapesArgs
) -> tuple[Sequence[Sequence[int]], Sequence[int | None]]:
    inputs, stated = graph_inputs(model), stated_batch_axes(model)
    if other := next((value.name for value in inputs if not value.type.HasField("tensor_type")), None):
        raise InputError(f"the input {other!r} is a sequence, a map or optional; only tensors can be fed")
    if args.shapes is not None and len(args.shapes) != len(inputs):
        names = ", ".join(value.name for value in inputs)
        raise InputError(f"`shapes` gives {counted(len(args.shapes), 'input')}, but the model takes {names}")
    shapes: Sequence[Sequence[int]] = args.shapes or list(map(default_shape, inputs, stated))
    firsts = {shape[0] for shape in shapes if shape[1:]} or {shape[0] for shape in shapes if shape}
    if not args.shapes and firsts == {0}:  # an open batch size, as some exporters write it
        shapes = [[1, *shape[1:]] if list(shape[:1]) == [0] else shape for shape in shapes]
    if args.sweeps_batches and not args.batch_axes and any(stated):
        message = "`batch_sizes` would replace the first size, which is not this model's batch"
        raise InputError(f"{message}; add `batch_axis: {json.dumps(batch_axes(shapes, stated))}`")
    return shapes, args.batch_axes or batch_axes(shapes, stated)


def _open_axes(value: onnx.ValueInfoProto, shape: Sequence[int]) -> list[int]:
    declared = declared_shape(value)
    return [axis for axis in range(len(shape)) if not any(declared[axis : axis + 1])]


def _check_values(args: FixShapesArgs, inputs: Sequence[Tensor], table_sizes: Mapping[str, int]) -> None:
    tensors, where = {tensor.name: tensor for tensor in inputs}, Location(*args.values_at)
    for name, given in args.values.items():
        if name not in tensors:
            hint = suggestion(name, tensors) or f"; it takes {', '.join(tensors)}"
            raise InputError(f"`input_values`: the model has no input {name!r}{hint}", where)
        try:
            (array,) = example_inputs([tensors[name]._replace(given=given)])
            ends = [*given.values()] if isinstance(given, dict) else array.flat
            if (rows := table_sizes.get(name)) and not all(-rows <= index < rows for index in ends):
                raise InputError(f"it points past the model's {rows:,} entries")
        except InputError as error:
            raise InputError(f"`input_values.{name}`: {error.message}", where) from error


def _gops_once_folded(model: onnx.ModelProto, scratch: Path) -> float | None:
    """Exporters compute shapes inside the graph. Those become known once its constants are worked out."""
    from tpu_bench.models.simplify import simplified

    try:
        return count_gops(onnx.shape_inference.infer_shapes(simplified(model, scratch)))
    except Exception:  # a model for another runtime need not load in this one
        return None


def _make_weights_constant(model: onnx.ModelProto) -> None:
    """A weight that is listed as an input too could be replaced, so a runtime would not fuse or fold it."""
    if len(inputs := graph_inputs(model)) < len(model.graph.input):
        model.graph.ClearField("input")
        model.graph.input.extend(inputs)
        model.ir_version = max(model.ir_version, 4)


def _table_sizes(model: onnx.ModelProto) -> dict[str, int]:
    """Return, for each input that indexes a table of weights, the rows of that."""
    rows = {tensor.name: tensor.dims[0] for tensor in model.graph.initializer if tensor.dims}
    origins = {value.name: value.name for value in graph_inputs(model)}
    sizes: dict[str, int] = {}
    for node in model.graph.node:
        if node.op_type in _KEEPS_VALUES and node.input[0] in origins:
            origins[node.output[0]] = origins[node.input[0]]
        elif node.op_type == "Gather" and not any(attribute.i for attribute in node.attribute):
            table, index = node.input
            sizes |= {origins[index]: rows[table]} if table in rows and index in origins else {}
    return sizes


def default_shape(value: onnx.ValueInfoProto, batch_axis: int | None) -> list[int]:
    """An open batch size becomes 1. Any other open size changes the work too much to guess."""
    declared = declared_shape(value)
    is_open = any(size is None and axis != (batch_axis or 0) for axis, size in enumerate(declared))
    if is_open or not value.type.tensor_type.HasField("shape"):
        raise InputError(f"the input {value.name!r} has the open shape {_shape_text(declared)}; give `shapes`")
    return [1 if size is None else size for size in declared]


def _shape_text(shape: Sequence[int | None]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def _set_shape(value: onnx.ValueInfoProto, shape: Sequence[int]) -> None:
    declared = declared_shape(value)
    # Some exporters write an open size as 0.
    fits = len(declared) == len(shape) and all(old in (None, 0, new) for old, new in zip(declared, shape, strict=True))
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
    """A model in another precision would be reported as FP32."""
    quantised = any(mark in node.op_type for node in model.graph.node for mark in _QUANTISED_OPERATORS)
    weights = (tensor for tensor in all_tensors(model) if sum(size > 1 for size in tensor.dims) > 1)
    other = next((_OTHER_FLOATS[tensor.data_type] for tensor in weights if tensor.data_type in _OTHER_FLOATS), None)
    if quantised or other:
        kind = "already quantised" if quantised else f"in {other} precision"
        raise InputError(f"the model is {kind}; give the FP32 model, from which each of `precisions` is built")
