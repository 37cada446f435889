"""DistilBERT with a classifier on its first token, with the weight names of `transformers`."""

from __future__ import annotations

import onnx

from graph import Graph

WIDTH, HEADS, EPSILON = 768, 12, 1e-12
MASKED = -1e4  # enough to leave padding no share of the attention, and within FP16's range


def export(graph: Graph) -> onnx.ModelProto:
    words = graph.op("Gather", graph.weight("distilbert.embeddings.word_embeddings.weight"), "input_ids")
    positions = graph.weight("distilbert.embeddings.position_embeddings.weight")
    positions = graph.op("Slice", positions, graph.integers(0), graph.op("Shape", "input_ids", start=1))
    x = graph.layer_norm(graph.op("Add", words, positions), "distilbert.embeddings.LayerNorm", EPSILON)
    padding = graph.op("Sub", graph.constant(1), graph.op("Cast", "attention_mask", to=onnx.TensorProto.FLOAT))
    bias = graph.op("Unsqueeze", graph.op("Mul", padding, graph.constant(MASKED)), graph.integers(1, 2))
    for layer in graph.layers("distilbert.transformer.layer"):
        query, key, value = (graph.linear(x, f"{layer}.attention.{part}_lin") for part in "qkv")
        y = graph.linear(graph.attention(query, key, value, HEADS, WIDTH, bias), f"{layer}.attention.out_lin")
        x = graph.layer_norm(graph.op("Add", x, y), f"{layer}.sa_layer_norm", EPSILON)
        y = graph.linear(graph.gelu(graph.linear(x, f"{layer}.ffn.lin1")), f"{layer}.ffn.lin2")
        x = graph.layer_norm(graph.op("Add", x, y), f"{layer}.output_layer_norm", EPSILON)
    x = graph.op("Relu", graph.linear(graph.first_token(x), "pre_classifier"))
    graph.linear(x, "classifier", output="logits")
    return graph.model(
        dict.fromkeys(("input_ids", "attention_mask"), ("batch", "tokens")),
        {"logits": ["batch", len(graph.weights["classifier.bias"])]},
        onnx.TensorProto.INT64,
    )
