"""Cuts a variant's graph at the tensors of the user's model, so that each layer can run on inputs that we choose."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from tpu_bench.explain.sides import read_graph
from tpu_bench.models.large_weights import save_model
from tpu_bench.models.nodes import all_nodes, nodes_of, subgraphs, tensors_read
from tpu_bench.models.onnx_file import graph_inputs

Values = Mapping[str, NDArray[Any]]  # of one batch, by the user's tensors
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")


class Rounding(NamedTuple):
    step: float
    low: float
    high: float
    result: str = ""  # the tensor that holds the rounded values, if a quantised node writes no others

    def apply(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(np.clip(np.rint(values / self.step) * self.step, self.low, self.high), values.dtype)


class Graph:
    def __init__(self, file: Path) -> None:
        self.file, self.model = file, read_graph(file)
        graph = self.model.graph
        self.nodes = nodes_of(self.model)
        self.inputs = [value.name for value in graph_inputs(self.model)]
        self.types = {x.name: x.type.tensor_type for x in (*graph.input, *graph.value_info, *graph.output)}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._writers = {name: place for place, node in enumerate(graph.node) for name in node.output}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in tensors_read(node):
                self._readers[name].append(node)
        dequantised = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
        others = (node for node in graph.node if node.op_type not in _CONVERSIONS)
        self.quantised_nodes = {node.name for node in others if dequantised.intersection(node.input)}

    def float_tensors(self) -> list[str]:
        outputs = (name for node in self.nodes for name in node.outputs)
        return [name for name in outputs if name in self.types and self.types[name].elem_type in _FLOATS]

    def has(self, tensor: str) -> bool:
        return tensor in self._writers and (tensor not in self.types or self.types[tensor].elem_type in _FLOATS)

    def _unrounded(self, tensor: str) -> str:
        """The quantiser keeps an output's name for the rounded values."""
        return name if (name := f"{tensor}_QuantizeLinear_Input") in self._writers else tensor

    def rounding(self, tensor: str) -> Rounding | None:
        readers = self._readers[name := self._unrounded(tensor)]
        # A matrix product on a sequence has a reshape put in before it.
        reshaped = (y for x in readers if x.op_type == "Reshape" for y in self._readers[x.output[0]])
        node = next((each for each in (*readers, *reshaped) if each.op_type == "QuantizeLinear"), None)
        if not node or len(node.input) < 3 or not all(each in self._weights for each in node.input[1:]):
            return None
        scale, zero = (numpy_helper.to_array(self._weights[each]) for each in node.input[1:])
        if scale.size > 1 or zero.dtype.kind not in "iu":
            return None
        step, limits = float(scale.item()), np.iinfo(zero.dtype)
        is_the_writers = all(each.op_type == "QuantizeLinear" for each in readers) and (
            name in self._writers and self.model.graph.node[self._writers[name]].name in self.quantised_nodes
        )
        results = (x.output[0] for x in self._readers[node.output[0]] if x.op_type == "DequantizeLinear")
        low, high = ((limit - zero.item()) * step for limit in (limits.min, limits.max))
        return Rounding(step, low, high, next(results, "") if is_the_writers else "")

    def _result(self, tensor: str) -> str:
        return rounding.result if (rounding := self.rounding(tensor)) and rounding.result else tensor

    def behind(self, outputs: Collection[str], cuts: Collection[str]) -> tuple[list[onnx.NodeProto], list[str]]:
        """Return the nodes that make `outputs` from other `cuts` and from the model's inputs, and which those are."""
        places, inputs, seen = set(), [], set()
        wanted = list(map(self._result, outputs))
        while wanted:
            if (name := wanted.pop()) in seen:
                continue
            seen.add(name)
            tensor = name.removesuffix("_QuantizeLinear_Input")
            is_a_cut = tensor in cuts and tensor not in outputs and name == self._unrounded(tensor)
            if is_a_cut or name in self.inputs:
                inputs.append(tensor)
            elif name in self._writers:
                places.add(self._writers[name])
                wanted += tensors_read(self.model.graph.node[self._writers[name]])
        return [self.model.graph.node[place] for place in sorted(places)], inputs

    def save_piece(
        self, file: Path, groups: Sequence[Sequence[str]], cuts: Collection[str], batches: Sequence[Values]
    ) -> None:
        """Write a model that works out each group of tensors apart from the others. One group keeps its names."""
        nodes, inputs, outputs = list[onnx.NodeProto](), dict[str, onnx.ValueInfoProto](), list[str]()
        for number, group in enumerate(groups):
            own, needed = self.behind(group, cuts)
            prefix = f"{number}/" * (len(groups) > 1)
            names = {name: prefix + name for node in own for name in node.output if name}
            names |= {self._unrounded(tensor): tensor for tensor in needed}
            nodes += (_renamed(node, names, prefix) for node in own)
            inputs |= {tensor: self._declared(tensor, [each[tensor] for each in batches]) for tensor in needed}
            outputs += (names[self._result(tensor)] for tensor in group)
        used = dict.fromkeys(name for node in nodes for name in tensors_read(node) if name in self._weights)
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(nodes, "piece", list(inputs.values()), results, [self._weights[x] for x in used])
        model = helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version)
        file.parent.mkdir(exist_ok=True)
        save_model(model, self.file.parent, file, file)

    def _declared(self, tensor: str, arrays: Sequence[NDArray[Any]]) -> onnx.ValueInfoProto:
        known = self.types.get(self._unrounded(tensor))
        kind = (known and known.elem_type) or helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
        return helper.make_tensor_value_info(tensor, kind, common_shape(each.shape for each in arrays))


def common_shape(shapes: Iterable[Sequence[int]]) -> list[int | None]:
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]


def _renamed(node: onnx.NodeProto, names: Mapping[str, str], prefix: str) -> onnx.NodeProto:
    (copy := onnx.NodeProto()).CopyFrom(node)
    copy.name, copy.output[:] = prefix + node.name, [names.get(name, name) for name in node.output]
    for each in all_nodes([copy]):
        each.input[:] = [names.get(name, name) for name in each.input]
        for value in (value for graph in subgraphs(each) for value in graph.output):
            value.name = names.get(value.name, value.name)
    return copy
