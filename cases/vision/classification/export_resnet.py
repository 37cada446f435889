"""Write the ONNX graph of a ResNet from its timm weights: export_resnet.py WEIGHTS.safetensors OUTPUT.onnx

The depth and the kind of block follow from the names of the weights.
"""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

BATCH_NORM_EPSILON = 1e-5
# Left to itself, onnx writes versions that are newer than the runtimes read.
IR_VERSION, OPSET = 8, 17


class ResNet:
    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def operator(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output or name], name, **attributes))
        return output or name

    def constant(self, name: str, value: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(value.astype(np.float32), name))
        return name

    def convolution(self, x: str, conv: str, norm: str, stride: int) -> str:
        """A convolution with its batch norm folded in."""
        gain, shift, mean, variance = (
            self.weights[f"{norm}.{part}"].astype(np.float64)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        factor = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
        kernel = self.weights[f"{conv}.weight"] * factor[:, None, None, None]
        size = kernel.shape[-1]
        parameters = self.constant(f"{conv}.weight", kernel), self.constant(f"{conv}.bias", shift - mean * factor)
        return self.operator(
            "Conv", x, *parameters, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[size // 2] * 4
        )

    def block(self, x: str, name: str, stride: int) -> str:
        # The stride goes on the first 3x3 convolution.
        strides = (1, stride, 1) if f"{name}.conv3.weight" in self.weights else (stride, 1)
        y = x
        for number, step in enumerate(strides, 1):
            y = self.convolution(y, f"{name}.conv{number}", f"{name}.bn{number}", step)
            if number < len(strides):
                y = self.operator("Relu", y)
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.convolution(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.operator("Relu", self.operator("Add", y, x))

    def model(self) -> onnx.ModelProto:
        x = self.operator("Relu", self.convolution("image", "conv1", "bn1", stride=2))
        x = self.operator("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for layer in (1, 2, 3, 4):
            index = 0
            while f"layer{layer}.{index}.conv1.weight" in self.weights:
                x = self.block(x, f"layer{layer}.{index}", stride=2 if layer > 1 and index == 0 else 1)
                index += 1
        x = self.operator("Flatten", self.operator("GlobalAveragePool", x))
        head = (self.constant(name, self.weights[name]) for name in ("fc.weight", "fc.bias"))
        self.operator("Gemm", x, *head, output="logits", transB=1)

        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, "height", "width"])
        logits = helper.make_tensor_value_info(
            "logits", onnx.TensorProto.FLOAT, ["batch", len(self.weights["fc.bias"])]
        )
        graph = helper.make_graph(self.nodes, "resnet", [image], [logits], self.constants)
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])


if __name__ == "__main__":
    weights_file, output_file = sys.argv[1:]
    onnx.save(ResNet(load_file(weights_file)).model(), f"{output_file}.partial", format="protobuf")
    os.replace(f"{output_file}.partial", output_file)
