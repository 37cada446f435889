"""Counts a graph's arithmetic: two operations for each multiply-accumulate of a convolution or matrix product."""

from __future__ import annotations

import math

import onnx

from tpu_bench.models.onnx_file import declared_shape

# Leaving these out would give a count that is far too low.
_UNCOUNTED = frozenset({"Attention", "DeformConv", "DFT", "Einsum", "GRU", "If", "Loop", "LSTM", "RNN", "Scan", "STFT"})


def count_gops(model: onnx.ModelProto) -> float | None:
    """Return None where the count cannot be known. The model's shapes must have been inferred."""
    graph = model.graph
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        sizes = declared_shape(value)
        if value.type.tensor_type.HasField("shape") and None not in sizes:
            shapes[value.name] = [size or 0 for size in sizes]
    if any(node.op_type in _UNCOUNTED or node.domain not in ("", "ai.onnx") for node in graph.node):
        return None
    try:
        return 2 * sum(_multiply_accumulates(node, shapes) for node in graph.node) / 1e9 or None
    except KeyError:
        return None


def _multiply_accumulates(node: onnx.NodeProto, shapes: dict[str, list[int]]) -> int:
    match node.op_type:
        case "Conv" | "ConvInteger":
            return math.prod(shapes[node.output[0]]) * math.prod(shapes[node.input[1]][1:])
        case "ConvTranspose":
            return math.prod(shapes[node.input[0]]) * math.prod(shapes[node.input[1]][1:])
        case "QLinearConv":
            return math.prod(shapes[node.output[0]]) * math.prod(shapes[node.input[3]][1:])
        case "MatMul" | "MatMulInteger" | "QLinearMatMul":
            return math.prod(shapes[node.output[0]]) * shapes[node.input[0]][-1]
        case "Gemm":
            return math.prod(shapes[node.input[0]]) * shapes[node.output[0]][1]
    return 0
