"""The first build step for an ONNX model: fixes the shapes of its inputs, and notes its facts."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner

from tpu_bench.errors import InputError, Location, locating
from tpu_bench.models import FixShapesArgs, Request
from tpu_bench.models.batch_axis import stated_batch_axes
from tpu_bench.models.facts import check_precision, facts_of
from tpu_bench.models.formats.precision import precision_of
from tpu_bench.models.large_weights import is_large, save_model
from tpu_bench.models.onnx_file import graph_inputs, load_model, tensor_of
from tpu_bench.models.operations import count_gops
from tpu_bench.models.shapes import settle
from tpu_bench.runtimes.declared import Declared
from tpu_bench.system.files import atomic_write, read_json, write_json
from tpu_bench.tree.model_source import ONNX

_KEEPS_VALUES = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def fix_shapes(args: FixShapesArgs) -> None:
    model = load_model(str(args.source))
    _make_weights_constant(model)
    facts = read_json(args.converted) if args.converted else examine(args.source, model, args.request)
    declared = [onnx.TypeProto.FromString(value.type.SerializeToString()) for value in graph_inputs(model)]
    outputs = [onnx.ValueInfoProto.FromString(value.SerializeToString()) for value in model.graph.output]
    for value, (_, shape, _) in zip(graph_inputs(model), facts["inputs"], strict=True):
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
    model = _with_inferred_shapes(model, outputs)
    facts["gops"] = facts["gops"] or count_gops(model) or _gops_once_folded(model, args.destination.parent)
    write_json(args.facts, facts | args.about_samples)
    if args.request.dynamic:
        for value, original, batch_axis in zip(graph_inputs(model), declared, facts["batch_axes"], strict=True):
            sizes = zip(value.type.tensor_type.shape.dim, original.tensor_type.shape.dim, strict=False)
            for axis, (size, old) in enumerate(sizes):
                if axis != batch_axis:
                    size.CopyFrom(old)
        model = _with_inferred_shapes(model, outputs)
    with atomic_write(args.destination) as partial:
        save_model(model, args.source.parent, partial, args.destination)


def examine(file: Path, model: onnx.ModelProto, request: Request) -> dict[str, Any]:
    check_precision(precision_of(file, ONNX), request)
    with locating(Location(str(file))):
        inputs = declared_inputs(model)
        return facts_of(inputs, *settle(inputs, stated_batch_axes(model), request), request)


def declared_inputs(model: onnx.ModelProto) -> list[Declared]:
    values, rows = graph_inputs(model), _table_sizes(model)
    if other := next((value.name for value in values if not value.type.HasField("tensor_type")), None):
        raise InputError(f"the input {other!r} is a sequence, a map or optional; only tensors can be fed")
    if other := next((x.name for x in map(tensor_of, values) if "bfloat" in x.dtype or "float8" in x.dtype), None):
        raise InputError(f"NumPy has no type for the input {other!r}; export the model with float32 inputs")
    return [Declared(x.name, _sizes(x), tensor_of(x).dtype, rows=rows.get(x.name, 0)) for x in values]


def _sizes(value: onnx.ValueInfoProto) -> Sequence[int | str | None] | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    sizes = value.type.tensor_type.shape.dim
    return [x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or None for x in sizes]


def _gops_once_folded(model: onnx.ModelProto, scratch: Path) -> float | None:
    """Exporters compute shapes inside the graph. Those become known once its constants are worked out."""
    from tpu_bench.models.simplify import simplified

    try:
        return None if is_large(model) else count_gops(onnx.shape_inference.infer_shapes(simplified(model, scratch)))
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
