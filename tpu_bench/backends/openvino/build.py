"""The `build` step: writes OpenVINO's own format, an `.xml` with its weights in a `.bin`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import openvino

from tpu_bench.backends.onnxruntime.quantize import quantize
from tpu_bench.backends.openvino.session import PRECISION_NOTE
from tpu_bench.backends.session import open_session, prove_it_runs


def build(
    prec: str, source: str, facts: str, calibration: str | None, artifact: str, session: Mapping[str, Any]
) -> None:
    quantised = Path(artifact).with_name(".partial.INT8.onnx")
    try:
        if calibration:
            quantize(source, quantised, calibration)
        model = openvino.Core().read_model(quantised if calibration else source)
        model.set_rt_info(prec, PRECISION_NOTE)
        openvino.save_model(model, artifact, compress_to_fp16=False)
    finally:
        if calibration:
            quantised.unlink(missing_ok=True)
    prove_it_runs(open_session({**session, "artifact": artifact}), facts, prec)
