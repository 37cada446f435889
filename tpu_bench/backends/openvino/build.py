"""The `build` step: writes OpenVINO's own format, an `.xml` with its weights in a `.bin`."""

from __future__ import annotations

import onnx

from tpu_bench.backends import BuildArgs
from tpu_bench.models.onnx_file import graph_inputs
from tpu_bench.models.runtime_process import RuntimeProcess, toolchains_interpreter
from tpu_bench.models.trial import try_out


def build(args: BuildArgs) -> None:
    process, quantised = RuntimeProcess(toolchains_interpreter()), args.artifact.with_name(".partial.INT8.onnx")
    graph = onnx.load(args.source)
    names = [[value.name for value in values] for values in (graph_inputs(graph), graph.graph.output)]
    del graph
    try:
        if args.calibration:
            from tpu_bench.backends.onnxruntime.quantize import quantize

            quantize(args.source, quantised, args.calibration, args.facts)
        paths = {"source": quantised if args.calibration else args.source, "destination": args.artifact}
        arguments = paths | {"prec": args.prec, "inputs": names[0], "outputs": names[1]}
        process.ask("call", "tpu_bench.runtimes.openvino:convert", arguments)
        process.runtime_files()
    finally:
        process.close()
        if args.calibration:
            quantised.unlink(missing_ok=True)
    try_out({**args.session, "artifact": args.artifact}, args.facts, args.prec, args.artifact)
