"""The `build` step: writes OpenVINO's own format, an `.xml` with its weights in a `.bin`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx

from tpu_bench.backends import BuildArgs, QuantisingBuildArgs
from tpu_bench.models import weights_file
from tpu_bench.models.formats import litert
from tpu_bench.models.onnx_file import graph_inputs
from tpu_bench.models.runtime_process import RuntimeProcess, toolchains_interpreter
from tpu_bench.models.session import inputs_in
from tpu_bench.models.trial import try_out

_CONVERT = "tpu_bench.runtimes.openvino:convert"


def build(args: QuantisingBuildArgs) -> None:
    process, quantised = RuntimeProcess(toolchains_interpreter()), args.artifact.with_name(".partial.INT8.onnx")
    try:
        if args.calibration:
            from tpu_bench.backends.onnxruntime.quantize import quantize

            quantize(args.source, quantised, args.calibration, args.facts, args.how)
        paths = {"source": quantised if args.calibration else args.source, "destination": args.artifact}
        arguments = paths | {"prec": args.prec, **_ports(args)}
        process.ask("call", _CONVERT, arguments)
        process.runtime_files()
    finally:
        process.close()
        if args.calibration:
            quantised.unlink(missing_ok=True)
            weights_file(quantised).unlink(missing_ok=True)
    try_out({**args.session, "artifact": args.artifact}, args.facts, args.prec, args.artifact)


def artifact_of(process: RuntimeProcess, graph: Path, prec: str) -> Path:
    artifact = graph.with_suffix(".xml")
    process.ask("call", _CONVERT, {"source": graph, "destination": artifact, "prec": prec, **_onnx_ports(graph)})
    return artifact


def _onnx_ports(file: Path) -> dict[str, Any]:
    graph = onnx.load(file, load_external_data=False)
    return {"inputs": [x.name for x in graph_inputs(graph)], "outputs": [x.name for x in graph.graph.output]}


def _ports(args: BuildArgs) -> dict[str, Any]:
    """Return what OpenVINO does not keep of a model's inputs and outputs."""
    if args.source.suffix == ".onnx":
        return _onnx_ports(args.source)
    inputs, outputs = litert.ports(args.source)
    return {
        "inputs": [port.name for port in inputs],
        "outputs": [port.name for port in outputs],
        "scales": {port.name: (port.scale, port.zero_point) for port in (*inputs, *outputs)},
        "shapes": [tensor.shape for tensor in inputs_in(args.facts)],
    }
