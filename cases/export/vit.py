"""ViT-Base/16 for 224x224 images, with the weight names of `transformers`."""

from __future__ import annotations

import onnx

from graph import Graph

WIDTH, HEADS, PATCH, EPSILON = 768, 12, 16, 1e-12


def export(graph: Graph) -> onnx.ModelProto:
    projection = (graph.weight(f"vit.embeddings.patch_embeddings.projection.{part}") for part in ("weight", "bias"))
    x = graph.tokens(graph.op("Conv", "image", *projection, kernel_shape=[PATCH] * 2, strides=[PATCH] * 2))
    x = graph.op("Concat", graph.for_each_sample(graph.weight("vit.embeddings.cls_token"), x), x, axis=1)
    x = graph.op("Add", x, graph.weight("vit.embeddings.position_embeddings"))
    for layer in graph.layers("vit.encoder.layer"):
        y = graph.layer_norm(x, f"{layer}.layernorm_before", EPSILON)
        query, key, value = (graph.linear(y, f"{layer}.attention.attention.{p}") for p in ("query", "key", "value"))
        y = graph.attention(query, key, value, HEADS, WIDTH)
        x = graph.op("Add", x, graph.linear(y, f"{layer}.attention.output.dense"))
        y = graph.linear(graph.layer_norm(x, f"{layer}.layernorm_after", EPSILON), f"{layer}.intermediate.dense")
        x = graph.op("Add", x, graph.linear(graph.gelu(y), f"{layer}.output.dense"))
    graph.linear(graph.layer_norm(graph.first_token(x), "vit.layernorm", EPSILON), "classifier", output="logits")
    return graph.model({"image": ["batch", 3, 224, 224]}, {"logits": ["batch", len(graph.weights["classifier.bias"])]})
