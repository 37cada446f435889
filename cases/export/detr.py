"""DETR on a ResNet, for unpadded images of any size, with the weight names of `transformers`."""

from __future__ import annotations

import math

import numpy as np
import onnx

from graph import Graph
from resnet import backbone

WIDTH, HEADS, EPSILON = 256, 8, 1e-5


def export(graph: Graph) -> onnx.ModelProto:
    def attend(x: str, x_places: str, source: str, source_places: str, name: str) -> str:
        """Places are added to the queries and the keys, and not to the values."""
        query = graph.linear(graph.op("Add", x, x_places), f"{name}.q_proj")
        key = graph.linear(graph.op("Add", source, source_places), f"{name}.k_proj")
        y = graph.attention(query, key, graph.linear(source, f"{name}.v_proj"), HEADS, WIDTH)
        return graph.layer_norm(graph.op("Add", x, graph.linear(y, f"{name}.out_proj")), f"{name}_layer_norm", EPSILON)

    def feed_forward(x: str, layer: str) -> str:
        y = graph.linear(graph.op("Relu", graph.linear(x, f"{layer}.fc1")), f"{layer}.fc2")
        return graph.layer_norm(graph.op("Add", x, y), f"{layer}.final_layer_norm", EPSILON)

    projection = [graph.weight(f"model.input_projection.{part}") for part in ("weight", "bias")]
    features = backbone(graph, "image", "model.backbone.conv_encoder.model.")
    features = graph.op("Conv", features, *projection, kernel_shape=[1, 1])
    memory, places = graph.tokens(features), _places(graph, features)
    for layer in graph.layers("model.encoder.layers"):
        memory = feed_forward(attend(memory, places, memory, places, f"{layer}.self_attn"), layer)

    embeddings = graph.weights["model.query_position_embeddings.weight"][None]
    queries, x = graph.constant(embeddings), graph.for_each_sample(graph.constant(np.zeros_like(embeddings)), memory)
    for layer in graph.layers("model.decoder.layers"):
        x = attend(x, queries, x, queries, f"{layer}.self_attn")
        x = feed_forward(attend(x, queries, memory, places, f"{layer}.encoder_attn"), layer)
    x = graph.layer_norm(x, "model.decoder.layernorm", EPSILON)

    graph.linear(x, "class_labels_classifier", output="logits")
    *hidden, last = graph.layers("bbox_predictor.layers")
    for layer in hidden:
        x = graph.op("Relu", graph.linear(x, layer))
    graph.op("Sigmoid", graph.linear(x, last), output="pred_boxes")
    count, classes = embeddings.shape[1], len(graph.weights["class_labels_classifier.bias"])
    return graph.model(
        {"image": ["batch", 3, "height", "width"]},
        {"logits": ["batch", count, classes], "pred_boxes": ["batch", count, 4]},
    )


def _places(graph: Graph, features: str) -> str:
    """Sines and cosines of each token's row, then of its column. Both run up to 2 pi, whatever the size."""
    one_channel = graph.op("Slice", features, graph.integers(0), graph.integers(1), graph.integers(1))
    ones = graph.op("Add", graph.op("Mul", one_channel, graph.constant(0)), graph.constant(1))
    index = np.arange(WIDTH // 2)[:, None, None]
    rates = graph.constant(2 * math.pi / 10_000 ** (index // 2 * 2 / len(index)))
    quarter_turns = graph.constant(index % 2 * math.pi / 2)  # which make every other sine a cosine
    halves = []
    for axis in (2, 3):
        number = graph.op("CumSum", ones, graph.constant(axis, np.int64))
        angles = graph.op("Mul", graph.op("Div", number, graph.op("ReduceMax", number, axes=[axis])), rates)
        halves.append(graph.op("Sin", graph.op("Add", angles, quarter_turns)))
    return graph.tokens(graph.op("Concat", *halves, axis=1))
