"""A text model whose right answers are known: it adds up one vector for each word that is not padding."""

import json

import numpy as np
from onnx import TensorProto, helper

import toy

WORDS = ["[PAD]", "[UNK]", "good", "bad", "film"]
# Padding points somewhere else entirely, so a result is wrong unless the mask is applied.
VECTORS = np.array([[90, -50], [0.1, 0.1], [0, 1], [1, 0], [0.3, 0.3]], np.float32)
INPUTS = {"input_ids": ["batch", "tokens"], "attention_mask": ["batch", "tokens"]}


def save_tokenizer(path):
    model = {"type": "WordLevel", "vocab": {word: index for index, word in enumerate(WORDS)}, "unk_token": "[UNK]"}
    path.write_text(
        json.dumps({"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": model})
    )


def save_model(path, **options):
    nodes = [
        helper.make_node("Gather", ["vectors", "input_ids"], ["words"]),
        helper.make_node("Cast", ["attention_mask"], ["mask"], to=TensorProto.FLOAT),
        helper.make_node("Unsqueeze", ["mask", "last"], ["column"]),
        helper.make_node("Mul", ["words", "column"], ["kept"]),
        helper.make_node("ReduceSum", ["kept", "middle"], ["total"], keepdims=0),
        helper.make_node("MatMul", ["total", "identity"], ["logits"]),
    ]
    weights = {"vectors": VECTORS, "identity": np.eye(2, dtype="f4"), "last": np.array([2]), "middle": np.array([1])}
    outputs = {"logits": ["batch", 2], "words": ["batch", "tokens", 2]}
    return toy.save_graph(path, nodes, INPUTS, outputs, weights, integers=INPUTS, **options)


def add_case(zoo, table, preprocess="text", harness="text_classification", batch=1, input=(), **keys):
    save_model(zoo.root / "text/model.onnx")
    save_tokenizer(zoo.root / "text/tokenizer.json")
    zoo.write("text/dev.tsv", table)
    options = {"preprocess": preprocess, "source": "dev.tsv", "tokenizer": "tokenizer.json", "length": 6, **dict(input)}
    harness = harness if isinstance(harness, dict) else {"type": harness}
    zoo.case(
        "text",
        onnx="model.onnx",
        shapes=[[[batch, 6], [batch, 6]]],
        input=options,
        harness=harness,
        time_rounds=3,
        processes=1,
        **keys,
    )
