"""Skims an ONNX file's protocol buffer. The `onnx` package would load NumPy, and every weight."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

Message = dict[int, list[Any]]  # by the numbers of its fields, which are onnx.proto's

_FLOATS = {1: "FP32", 10: "FP16", 11: "FP64", 16: "BF16"}
_QUANTISED = {2: "INT8", 3: "INT8", 4: "INT16", 5: "INT16", 21: "INT4", 22: "INT4", 23: "FP4", 25: "INT2", 26: "INT2"}
_QUANTISED |= dict.fromkeys(range(17, 21), "FP8")
_INTEGER_OPERATORS = (b"QLinear", b"Integer", b"QGemm", b"QAttention", b"QEmbed", b"DynamicQuantize")
_PRODUCTS = (b"MatMul", b"Conv", b"Gemm", b"Einsum", b"LSTM", b"GRU")  # or their fused kinds


def weight_precisions(content: memoryview) -> set[str]:
    model = _message(content)
    graphs, nodes = list(map(_message, model[7])), [x for function in model[25] for x in _message(function)[7]]
    tensors: dict[bytes, Message] = {}
    operators: list[tuple[bytes, Message]] = []
    while graphs or nodes:
        for graph in graphs:
            tensors |= {bytes(tensor[8][0]): tensor for tensor in map(_message, graph[5])}
            nodes += graph[1]
        graphs = []
        for node in map(_message, nodes):
            operators.append((kind := bytes(node[4][0]), node))
            for attribute in map(_message, node[5] if kind in (b"Constant", b"If", b"Loop", b"Scan") else ()):
                tensors |= {bytes(node[2][0]): _message(tensor) for tensor in attribute[5]}
                graphs += map(_message, attribute[6])
        nodes = []
    # Scales, biases and other vectors say nothing.
    matrices = (tensor for tensor in tensors.values() if sum(size > 1 for size in _numbers(tensor[1])) > 1)
    floats = {_FLOATS.get(tensor[2][0], "") for tensor in matrices}
    return floats | set(_quantised(operators, tensors))


def _quantised(operators: list[tuple[bytes, Message]], tensors: dict[bytes, Message]) -> Iterator[str]:
    """Narrow constants are weights if they are dequantised, or reach a product. A mask does neither."""
    constants = {name: _QUANTISED.get(tensor[2][0], "") for name, tensor in tensors.items()}
    for kind, node in operators:
        inputs = [name for name in map(bytes, node[1]) if name]
        settings = {bytes(x[1][0]): x[3][0] for x in map(_message, node[5]) if x[3]}
        found = [constants[name] for name in inputs if constants.get(name)]
        if b"NBits" in kind or b"Bnb4" in kind or kind == b"GatherBlockQuantized":
            yield {2: "INT2", 8: "INT8"}.get(settings.get(b"bits", 4), "INT4")
        elif any(mark in kind for mark in _INTEGER_OPERATORS):
            yield "INT8"
        elif any(mark in kind for mark in _PRODUCTS) or (kind == b"DequantizeLinear" and inputs[0] in constants):
            yield from found
        elif inputs and all(name in constants for name in inputs) and kind != b"Shape":
            is_narrowed = kind == b"QuantizeLinear"
            made = next(iter(found), _QUANTISED.get(settings.get(b"output_dtype", 2), "") if is_narrowed else "")
            constants |= dict.fromkeys(map(bytes, node[2]), made)
        elif kind == b"Gather" and inputs[0] in tensors and found:  # rows of a table may be dequantised afterwards
            constants[bytes(node[2][0])] = found[0]


def _message(content: memoryview) -> Message:
    fields: Message = defaultdict(list)
    at = 0
    while at < len(content):
        tag, at = _varint(content, at)
        if tag & 7 not in (0, 1, 2, 5) or tag < 8:
            raise ValueError("no protocol buffer")
        number, at = _varint(content, at) if tag & 7 in (0, 2) else (4 if tag & 7 == 5 else 8, at)
        fields[tag >> 3].append(content[at : at + number] if tag & 7 else number)
        at += number if tag & 7 else 0
    return fields


def _numbers(values: list[int | memoryview]) -> Iterator[int]:
    """A list of numbers may be packed into one field."""
    for value in values:
        if isinstance(value, int):
            yield value
            continue
        at = 0
        while at < len(value):
            number, at = _varint(value, at)
            yield number


def _varint(content: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte, at = content[at], at + 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number, at
    raise ValueError("no protocol buffer")
