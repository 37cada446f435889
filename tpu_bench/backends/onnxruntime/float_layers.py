"""Chooses the nodes that INT8 leaves in float."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

import onnx

from tpu_bench.errors import InputError, suggestion
from tpu_bench.models.nodes import WEIGHTED_OPS, Node, nodes_of


def is_a_transformer(model: onnx.ModelProto) -> bool:
    weights = {tensor.name for tensor in model.graph.initializer}
    return any(weights.isdisjoint(node.input) for node in model.graph.node if node.op_type == "MatMul")


def kept_by_default(model: onnx.ModelProto) -> list[str]:
    if is_a_transformer(model):  # attention, its masks and the sums between layers do not fit 8 bits
        weights = {tensor.name for tensor in model.graph.initializer}
        return [node.name for node in model.graph.node if weights.isdisjoint(node.input[1:2])]
    # What follows the last weights is cheap, and decodes results of unlike ranges, such as boxes and scores.
    needed: set[str] = set()
    head = []
    for node in reversed(nodes_of(model)):
        if node.op in WEIGHTED_OPS or needed.intersection(node.outputs):
            needed.update(node.inputs)
        else:
            head.append(node.name)
    return head if needed else []


def named_by(patterns: Sequence[str], nodes: Sequence[Node]) -> set[str]:
    """A pattern is a node's name, else an operator type, else a glob."""
    found: set[str] = set()
    for pattern in patterns:
        names = (
            {node.name for node in nodes if node.name == pattern}
            or {node.name for node in nodes if node.op.lower() == pattern.lower()}
            or {node.name for node in nodes if fnmatchcase(node.name, pattern)}
        )
        if not names:
            hint = suggestion(pattern, (name for node in nodes for name in (node.name, node.op)))
            raise InputError(f"`keep_float`: no node or operator type of the model matches {pattern!r}{hint}")
        found |= names
    return found
