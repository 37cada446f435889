"""The `build` step. ONNX Runtime optimises for the device as it loads, so an artifact is an ONNX file."""

from __future__ import annotations

import shutil
from pathlib import Path

import onnx

from tpu_bench.backends import QuantisingBuildArgs
from tpu_bench.errors import BenchError
from tpu_bench.models import weights_file
from tpu_bench.models.large_weights import save_model
from tpu_bench.models.runtime_process import RuntimeProcess
from tpu_bench.models.trial import try_out
from tpu_bench.system.files import atomic_write


def build(args: QuantisingBuildArgs) -> None:
    with atomic_write(args.artifact) as partial:
        if args.calibration:
            from tpu_bench.backends.onnxruntime.quantize import quantize

            quantize(args.source, partial, args.calibration, args.facts, args.how, args.artifact)
        elif args.prec == "FP16" and not args.session.get("is_as_given"):
            convert_to_fp16(args.source, partial)
        elif weights_file(args.source).exists():
            save_model(onnx.load(args.source, load_external_data=False), args.source.parent, partial, args.artifact)
        else:
            shutil.copyfile(args.source, partial)
        try_out({**args.session, "artifact": partial}, args.facts, args.prec, args.artifact)


def artifact_of(process: RuntimeProcess, graph: Path, prec: str) -> Path:
    return graph


def convert_to_fp16(source: Path, destination: Path) -> None:
    """Inputs and outputs stay FP32, so that every variant takes the same data."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    if weights_file(source).exists():
        raise BenchError("FP16 is not built from a model of over 2 GiB; give a file, as in `model: {FP16: ...}`")
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), destination, format="protobuf")
