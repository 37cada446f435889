"""Finds which axis of each input counts the samples of a batch."""

from __future__ import annotations

import re
from collections.abc import Sequence

import onnx

from tpu_bench.models.onnx_file import graph_inputs

_BATCH_NAME = re.compile("batch|^bs?$", re.IGNORECASE)  # `N` is as often the number of points or boxes
_RECURRENT = ("LSTM", "GRU", "RNN")
_KEEPING_AXES = ("Gather", "Cast", "Identity", "Dropout", "Relu", "Tanh", "LayerNormalization")


def stated_batch_axes(model: onnx.ModelProto) -> list[int | None]:
    """Return each input's batch axis, where its name or a recurrent layer says which that is."""
    weights = {each.name for each in model.graph.initializer}
    time_major = {
        name
        for node in model.graph.node
        if node.op_type in _RECURRENT and not any(each.name == "layout" and each.i for each in node.attribute)
        for name in (*node.input[:1], *node.input[5:7])  # the sequence, and the initial states
    }
    for node in reversed(model.graph.node):  # back through embeddings, and steps that keep the first axes
        if not time_major.isdisjoint(node.output) and node.op_type in _KEEPING_AXES:
            is_a_lookup = node.op_type == "Gather"
            time_major |= {node.input[is_a_lookup]} if not is_a_lookup or node.input[0] in weights else set()
    axes = []
    for value in graph_inputs(model):
        sizes = enumerate(value.type.tensor_type.shape.dim)
        named = (axis for axis, size in sizes if _BATCH_NAME.search(size.dim_param) or size.denotation == "DATA_BATCH")
        axes.append(next(named, 1 if value.name in time_major and len(value.type.tensor_type.shape.dim) > 1 else None))
    return axes


def batch_axes(shapes: Sequence[Sequence[int]], stated: Sequence[int | None]) -> list[int | None]:
    """Fill in the axes that nothing states. An input with no axis of the batch's size has None."""
    known = [(axis, shape[axis]) for shape, axis in zip(shapes, stated, strict=True) if axis is not None]
    # A lone number, such as a scale, and an empty cache say nothing of the batch.
    telling = [shape for shape in shapes if shape[1:] and shape[0]] or [x for x in shapes if x]
    usual, batch = known[0] if known else (0, telling[0][0] if telling else 1)
    return [
        next((each for each in (0, usual) if tuple(shape[each : each + 1]) == (batch,)), None) if axis is None else axis
        for shape, axis in zip(shapes, stated, strict=True)
    ]
