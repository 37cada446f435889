"""Collects ONNX operators over a set of named weights, with the layers that several models share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

# Left to itself, onnx writes versions that are newer than the runtimes read.
IR_VERSION, OPSET = 8, 17

Shapes = Mapping[str, Sequence[int | str]]


class Graph:
    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        self.weights = weights
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [output or name], name, **attributes))
        return output or name

    def constant(self, value: ArrayLike, dtype: type[Any] = np.float32) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), f"constant_{len(self._constants)}"))
        return self._constants[-1].name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def weight(self, name: str) -> str:
        return self.constant(self.weights[name])

    def layers(self, prefix: str) -> list[str]:
        """Return `prefix.0`, `prefix.1` and so on, as far as there are weights."""
        numbers = {name[len(prefix) :].split(".")[1] for name in self.weights if name.startswith(f"{prefix}.")}
        return [f"{prefix}.{number}" for number in range(len(numbers))]

    def linear(self, x: str, name: str, output: str = "") -> str:
        product = self.op("MatMul", x, self.constant(self.weights[f"{name}.weight"].T))
        return self.op("Add", product, self.weight(f"{name}.bias"), output=output)

    def layer_norm(self, x: str, name: str, epsilon: float) -> str:
        gain, shift = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
        return self.op("LayerNormalization", x, gain, shift, epsilon=epsilon)

    def gelu(self, x: str) -> str:
        gate = self.op("Add", self.op("Erf", self.op("Div", x, self.constant(math.sqrt(2)))), self.constant(1))
        return self.op("Mul", self.op("Mul", x, gate), self.constant(0.5))

    def attention(self, query: str, key: str, value: str, heads: int, width: int, bias: str = "") -> str:
        """All are [batch, tokens, width]. `bias` is added to the scores."""

        def by_head(x: str, order: list[int]) -> str:
            return self.op("Transpose", self.op("Reshape", x, self.integers(0, 0, heads, width // heads)), perm=order)

        scores = self.op("MatMul", by_head(query, [0, 2, 1, 3]), by_head(key, [0, 2, 3, 1]))
        scores = self.op("Mul", scores, self.constant((width // heads) ** -0.5))
        shares = self.op("Softmax", self.op("Add", scores, bias) if bias else scores, axis=-1)
        mixed = self.op("Transpose", self.op("MatMul", shares, by_head(value, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return self.op("Reshape", mixed, self.integers(0, 0, width))

    def tokens(self, features: str) -> str:
        """[batch, channels, height, width] to [batch, height * width, channels]."""
        return self.op("Transpose", self.op("Reshape", features, self.integers(0, 0, -1)), perm=[0, 2, 1])

    def for_each_sample(self, shared: str, tokens: str) -> str:
        """Repeat `shared`, which is [1, n, width], for the batch of `tokens`."""
        batch = self.op("Shape", tokens, end=1)
        return self.op("Expand", shared, self.op("Concat", batch, self.integers(1, 1), axis=0))

    def first_token(self, x: str) -> str:
        return self.op("Gather", x, self.constant(0, np.int64), axis=1)

    def model(self, inputs: Shapes, outputs: Shapes, input_type: int = onnx.TensorProto.FLOAT) -> onnx.ModelProto:
        graph = helper.make_graph(
            self._nodes,
            "model",
            [helper.make_tensor_value_info(name, input_type, shape) for name, shape in inputs.items()],
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in outputs.items()],
            self._constants,
        )
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])
