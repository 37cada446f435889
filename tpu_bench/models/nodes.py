"""A model's nodes under the user's names, and which of them each node of an optimised graph stands for."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import onnx

WEIGHTED_OPS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
# A runtime or a quantiser puts these in by itself.
_INSERTED = re.compile("(De)?[qQ]uantize(Linear)?$|FakeQuantize|Reorder|Transpose|Cast|Convert|Memcpy|Reshape")
_QUANTISERS_SUFFIX = re.compile(
    r"(_(Quantize|Dequantize)Linear_(Input|Output)(_\d+)?|_pre_q|_q_to_dq)+(/duplicated.*)?$"
)
_SYNONYMS = {"MatMul": ("Gemm", "FullyConnected"), "Gemm": ("MatMul", "FullyConnected"), "MaxPool": ("Pooling",)}


class Node(NamedTuple):
    name: str
    op: str
    inputs: Sequence[str] = ()  # without constants
    outputs: Sequence[str] = ()
    origins: Sequence[str] = ()  # the nodes that it was made from, if a runtime tells


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Also those in the branches of an `If` or a `Loop`."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def tensors_read(node: onnx.NodeProto) -> list[str]:
    return list(dict.fromkeys(name for each in all_nodes([node]) for name in each.input if name))


def name_nodes(model: onnx.ModelProto) -> bool:
    """Name each node that has no name of its own after its output. Return whether there was one."""
    nodes, seen, has_changed = list(all_nodes(model.graph.node)), {""}, False
    taken = {"", *(node.name for node in nodes)}
    for node in nodes:
        if node.name in seen:
            node.name, has_changed = next(filter(None, node.output), node.op_type), True
            while node.name in taken:
                node.name += "'"
            taken.add(node.name)
        seen.add(node.name)
    return has_changed


def nodes_of(model: onnx.ModelProto) -> list[Node]:
    """Return those that depend on an input, in order."""
    varying = {value.name for value in model.graph.input} - {tensor.name for tensor in model.graph.initializer}
    found = []
    for node in model.graph.node:
        if inputs := [name for name in tensors_read(node) if name in varying]:
            found.append(Node(node.name, node.op_type, inputs, outputs := list(filter(None, node.output))))
            varying.update(outputs)
    return found


def users_tensor(name: str) -> str:
    return _QUANTISERS_SUFFIX.sub("", name)


def is_of_kind(op: str, kernel_op: str) -> bool:
    """`Conv` is of the kind of `FusedConv`, `QLinearConv` and `Convolution`."""
    return any(name.lower() in kernel_op.lower() for name in (op, *_SYNONYMS.get(op, ())))


def lead_of(nodes: Sequence[Node], kernel_op: str = "") -> Node:
    """Return the one that names several fused nodes."""
    return max(reversed(nodes), key=lambda node: (is_of_kind(node.op, kernel_op), node.op in WEIGHTED_OPS))


def trace(users: Sequence[Node], kernels: Sequence[Node]) -> list[list[Node]]:
    """Return the user's nodes that each kernel stands for. An inserted conversion has none. Both are in order.

    Runtimes keep some names of nodes and of tensors, and those are the anchors. The nodes between anchors were fused.
    """
    tracer = _Tracer(users, kernels)
    tracer.anchor()
    for place in range(len(kernels)):
        tracer.claim_earlier_nodes(place)
    tracer.claim_epilogues()
    found: list[list[Node]] = [[] for _ in kernels]
    for node in users:
        for place in tracer.owners.get(node.name, ()):
            found[place].append(node)
    return found


class _Tracer:
    def __init__(self, users: Sequence[Node], kernels: Sequence[Node]) -> None:
        self._users, self._kernels = users, kernels
        self._by_name = {node.name: node for node in users}
        self._producers = {tensor: node for node in users for tensor in node.outputs}
        self._tensors = {tensor for node in users for tensor in (*node.inputs, *node.outputs)}
        self._anchors: list[list[Node]] = [[] for _ in kernels]
        self.owners: dict[str, list[int]] = {}  # a runtime may also take a node apart

    def anchor(self) -> None:
        for place, kernel in enumerate(self._kernels):
            named = [self._by_name[x] for x in dict.fromkeys((kernel.name, *kernel.origins)) if x in self._by_name]
            if _INSERTED.match(kernel.op):
                named = named if any(_INSERTED.match(node.op) for node in named) else []
            else:
                named = named or self._by_start_of(kernel.name)
                named += (self._producers[x] for x in map(users_tensor, kernel.outputs) if x in self._producers)
            self._anchors[place] = list({node.name: node for node in named}.values())
            self._claim(self._anchors[place], place)

    def _by_start_of(self, name: str) -> list[Node]:
        starts = (name[: match.start()] for match in reversed(list(re.finditer("[_/]", name))))
        return list(filter(None, (self._by_name.get(start) or self._producers.get(start) for start in starts)))[:1]

    def _claim(self, nodes: Iterable[Node], place: int) -> None:
        for node in nodes:
            self.owners.setdefault(node.name, []).append(place)

    def claim_earlier_nodes(self, place: int) -> None:
        """Go back to the kernel's inputs. If those have lost their names, go back to a node of its own kind."""
        kernel = self._kernels[place]
        inputs = set(map(users_tensor, kernel.inputs))
        knows_inputs = bool(inputs) and inputs <= self._tensors
        frontier, has_its_kind = self._anchors[place], False
        while frontier:
            has_its_kind |= any(is_of_kind(node.op, kernel.op) for node in frontier)
            frontier = self._unclaimed_before(frontier, inputs)
            if has_its_kind:  # an activation before it is the end of another kernel
                frontier = [node for node in frontier if knows_inputs and node.op not in ("Relu", "Clip")]
            self._claim(frontier, place)

    def _unclaimed_before(self, nodes: Sequence[Node], stops: Collection[str]) -> list[Node]:
        earlier = (self._producers.get(tensor) for node in nodes for tensor in node.inputs if tensor not in stops)
        return list({x.name: x for x in earlier if x and x.name not in self.owners and x.op != "Shape"}.values())

    def claim_epilogues(self) -> None:
        """A sum or an activation runs in the last of the kernels that feed it."""
        for node in (each for each in self._users if each.name not in self.owners and each.op != "Shape"):
            feeding = (self._producers[tensor].name for tensor in node.inputs if tensor in self._producers)
            if places := [place for name in feeding for place in self.owners.get(name, ())]:
                self._claim([node], max(places))
