"""The `build` step. ONNX Runtime optimises for the device as it loads, so an artifact is an ONNX file."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from typing import Any

from tpu_bench.models.session import open_session, prove_it_runs
from tpu_bench.system.files import atomic_write


def build(
    prec: str, source: str, facts: str, calibration: str | None, artifact: str, session: Mapping[str, Any]
) -> None:
    with atomic_write(artifact) as partial:
        if calibration:
            from tpu_bench.backends.onnxruntime.quantize import quantize

            quantize(source, partial, calibration)
        elif prec == "FP16":
            halve(source, str(partial))
        else:
            shutil.copyfile(source, partial)
        prove_it_runs(open_session({**session, "artifact": str(partial)}), facts, prec)


def halve(source: str, destination: str) -> None:
    """Inputs and outputs stay FP32, so that every variant takes the same data."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), destination, format="protobuf")
