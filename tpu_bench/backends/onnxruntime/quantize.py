"""Static INT8 quantisation, into a graph of quantise and dequantise operators that OpenVINO reads too."""

from __future__ import annotations

import math
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnxruntime import quantization

from tpu_bench.backends.batches import batch_size, stacked
from tpu_bench.data.database import Database
from tpu_bench.engine.child import report_progress
from tpu_bench.errors import BenchError
from tpu_bench.models.feed import load_feed
from tpu_bench.models.large_weights import is_large, save_model
from tpu_bench.models.onnx_file import graph_inputs, load_model, opset_of, tensor_of
from tpu_bench.models.session import Arrays, Tensor, inputs_in
from tpu_bench.models.simplify import simplified
from tpu_bench.system.files import read_json

_PER_CHANNEL_OPSET = 13
_PRODUCTS = ["MatMul", "Gemm"]


class _CalibrationFeed:
    def __init__(self, inputs: list[Tensor], batches: Iterator[Arrays], total: int) -> None:
        self._names, self._batches = [tensor.name for tensor in inputs], batches
        self._done, self._total = 0, total

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        report_progress(min(self._done, self._total), self._total, "batches")
        self._done += 1
        return dict(zip(self._names, arrays, strict=True)) if (arrays := next(self._batches, None)) else None


def _calibration_feed(inputs: list[Tensor], database: Database, facts: Path) -> _CalibrationFeed:
    if read_json(facts)["has_a_past"]:  # no sample fits it, and it is only timed
        return _CalibrationFeed(inputs_in(facts), iter([load_feed(facts).arrays]), 1)
    feeds = database.info["count"] * len(next(database.samples()).feeds)
    return _CalibrationFeed(inputs, stacked(database.samples(), inputs), math.ceil(feeds / batch_size(inputs)))


def quantize(source: Path, destination: Path, calibration: Path, facts: Path, later_name: Path | None = None) -> None:
    # The quantiser writes beside its input, so that has to be a copy of our own.
    scratch = destination.with_name(".partial.quantize")
    scratch.mkdir(exist_ok=True)
    try:
        model = onnx.load(source, load_external_data=False)
        if opset_of(model) < _PER_CHANNEL_OPSET:
            model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
        if not (has_own_weights := is_large(model)):
            model = simplified(model, scratch)  # batch norms left apart would keep the convolutions in FP32
        for number, node in enumerate(model.graph.node):
            node.name = f"{node.op_type}_{number}"  # `nodes_to_exclude` needs unique names
        save_model(model, source.parent, scratch / "model.onnx", scratch / "model.onnx")
        shapes = {tensor.name: tensor.shape for tensor in map(tensor_of, graph_inputs(model))}  # some may be open
        shapes |= {x.name: x.shape for x in inputs_in(facts) if x.name in shapes and x.given is not None}
        inputs = [tensor._replace(shape=shapes[tensor.name]) for tensor in inputs_in(facts) if tensor.name in shapes]
        feed = _calibration_feed(inputs, Database(calibration), facts)
        choice = _transformer_options(model)
        del model
        quantization.quantize_static(
            scratch / "model.onnx",
            quantised := scratch / "quantised.onnx",
            feed,
            use_external_data_format=has_own_weights,
            quant_format=quantization.QuantFormat.QDQ,
            activation_type=quantization.QuantType.QUInt8,  # twice as quick as signed ones on x86
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,  # one scale a tensor costs ResNet-50 17 points
            reduce_range=True,  # full-range weights overflow on processors without VNNI
            **choice,
        )
        model = load_model(str(quantised), is_an_input=False)
        save_model(model, scratch, destination, later_name or destination)
        if not any(node.op_type == "DequantizeLinear" for node in model.graph.node):
            raise BenchError("no operator of this model can be quantised; remove INT8 from `precisions`")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _transformer_options(model: onnx.ModelProto) -> dict[str, Any]:
    """Attention, its masks and the sums between layers do not fit 8 bits. So only layers with weights are chosen."""
    weights = {tensor.name for tensor in model.graph.initializer}
    if all(weights.intersection(node.input) for node in model.graph.node if node.op_type == "MatMul"):
        return {}
    kinds = ["Conv", *_PRODUCTS]
    return {
        "op_types_to_quantize": kinds,
        "nodes_to_exclude": [node.name for node in model.graph.node if weights.isdisjoint(node.input[1:2])],
        "extra_options": {"DedicatedQDQPair": True, "OpTypesToExcludeOutputQuantization": _PRODUCTS},
    }
