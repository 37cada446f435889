"""A ResNet with timm's weight names. The depth and the kind of block follow from those."""

from __future__ import annotations

import numpy as np
import onnx

from graph import Graph

BATCH_NORM_EPSILON = 1e-5


def export(graph: Graph) -> onnx.ModelProto:
    x = graph.op("Flatten", graph.op("GlobalAveragePool", backbone(graph, "image")))
    graph.op("Gemm", x, graph.weight("fc.weight"), graph.weight("fc.bias"), output="logits", transB=1)
    return graph.model({"image": ["batch", 3, "height", "width"]}, {"logits": ["batch", len(graph.weights["fc.bias"])]})


def backbone(graph: Graph, image: str, prefix: str = "") -> str:
    x = graph.op("Relu", _convolution(graph, image, f"{prefix}conv1", f"{prefix}bn1", stride=2))
    x = graph.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in (1, 2, 3, 4):
        for index, name in enumerate(graph.layers(f"{prefix}layer{stage}")):
            x = _block(graph, x, name, stride=2 if stage > 1 and index == 0 else 1)
    return x


def _block(graph: Graph, x: str, name: str, stride: int) -> str:
    # The stride goes on the first 3x3 convolution.
    strides = (1, stride, 1) if f"{name}.conv3.weight" in graph.weights else (stride, 1)
    y = x
    for number, step in enumerate(strides, 1):
        y = _convolution(graph, y, f"{name}.conv{number}", f"{name}.bn{number}", step)
        if number < len(strides):
            y = graph.op("Relu", y)
    if f"{name}.downsample.0.weight" in graph.weights:
        x = _convolution(graph, x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return graph.op("Relu", graph.op("Add", y, x))


def _convolution(graph: Graph, x: str, conv: str, norm: str, stride: int) -> str:
    """A convolution with its batch norm folded in."""
    gain, shift, mean, variance = (
        graph.weights[f"{norm}.{part}"].astype(np.float64) for part in ("weight", "bias", "running_mean", "running_var")
    )
    factor = gain / np.sqrt(variance + BATCH_NORM_EPSILON)
    kernel = graph.weights[f"{conv}.weight"] * factor[:, None, None, None]
    size = kernel.shape[-1]
    parameters = graph.constant(kernel), graph.constant(shift - mean * factor)
    return graph.op("Conv", x, *parameters, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[size // 2] * 4)
