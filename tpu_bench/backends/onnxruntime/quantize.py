"""Static INT8 quantisation."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization

from tpu_bench.backends.onnxruntime.session import PROVIDERS, Session, prove_it_runs
from tpu_bench.backends.session import in_batches, stack
from tpu_bench.data.database import Database
from tpu_bench.engine.child import report_progress
from tpu_bench.errors import BenchError
from tpu_bench.files import whole_file

_PER_CHANNEL_OPSET = 13


class _CalibrationFeed:
    def __init__(self, source: str, database: Database) -> None:
        self._inputs = Session(source).inputs
        self._batches = in_batches(database.samples(), self._inputs[0].shape[0])
        self._done, self._total = 0, database.info["count"]

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        report_progress(self._done, self._total, "images")
        if (batch := next(self._batches, None)) is None:
            return None
        self._done += len(batch)
        return {self._inputs[0].name: stack(batch, self._inputs)}


def build_int8(source: str, artifact: str, calibration: str) -> None:
    # The quantiser writes beside its input, so that has to be a copy of our own.
    scratch = Path(artifact).with_name(".partial.quantize")
    scratch.mkdir(exist_ok=True)
    try:
        with whole_file(artifact) as partial:
            quantization.quantize_static(
                _simplified(source, scratch),
                partial,
                _CalibrationFeed(source, Database(calibration)),
                quant_format=quantization.QuantFormat.QDQ,
                activation_type=quantization.QuantType.QUInt8,  # twice as quick as signed ones on x86
                weight_type=quantization.QuantType.QInt8,
                per_channel=True,  # one scale a tensor costs ResNet-50 17 points
                reduce_range=True,  # full-range weights overflow on processors without VNNI
            )
            if not any(node.op_type == "DequantizeLinear" for node in onnx.load(partial).graph.node):
                raise BenchError("no operator of this model can be quantised; remove INT8 from `precisions`")
            prove_it_runs(str(partial))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _simplified(source: str, scratch: Path) -> Path:
    """Fold constants and batch norms first; left apart, they would keep the convolutions in FP32."""
    model = onnx.load(source)
    if next(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")) < _PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(scratch / "simplified.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=PROVIDERS)
    return scratch / "simplified.onnx"
