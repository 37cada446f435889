"""Folds a graph's constants and batch norms."""

from __future__ import annotations

from pathlib import Path

import onnx
import onnxruntime

from tpu_bench.tree.targets import CPU_PROVIDER


def simplified(model: onnx.ModelProto, scratch: Path) -> onnx.ModelProto:
    """`scratch` is a folder with room for the model."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(file := scratch / ".partial.simplified.onnx")
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=[CPU_PROVIDER])
        return onnx.load(file)
    finally:
        file.unlink(missing_ok=True)
