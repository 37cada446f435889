"""The `build` step: writes OpenVINO's own format, an `.xml` with its weights in a `.bin`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
import openvino

from tpu_bench.backends import BuildArgs
from tpu_bench.backends.onnxruntime.quantize import quantize
from tpu_bench.backends.openvino.session import PRECISION_NOTE
from tpu_bench.models.feed import prove_it_runs
from tpu_bench.models.onnx_file import graph_inputs
from tpu_bench.models.session import open_session


def build(args: BuildArgs) -> None:
    quantised = args.artifact.with_name(".partial.INT8.onnx")
    try:
        if args.calibration:
            quantize(args.source, quantised, args.calibration, args.facts)
        model = openvino.Core().read_model(quantised if args.calibration else args.source)
        _restore_names(model, args.source)
        model.set_rt_info(args.prec, PRECISION_NOTE)
        openvino.save_model(model, str(args.artifact), compress_to_fp16=False)
    finally:
        if args.calibration:
            quantised.unlink(missing_ok=True)
    prove_it_runs(open_session({**args.session, "artifact": str(args.artifact)}), args.facts, args.prec)


def _restore_names(model: Any, source: Path) -> None:
    """An input or an output also gets the names of the idle operators that OpenVINO removes beside it."""
    graph = onnx.load(source)
    for ports, values in ((model.inputs, graph_inputs(graph)), (model.outputs, graph.graph.output)):
        for port, value in zip(ports, values, strict=True):
            port.get_tensor().set_names({value.name})
