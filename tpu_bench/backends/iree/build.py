"""The `build` step: imports the graph into MLIR, and compiles that."""

from __future__ import annotations

import re
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

import onnx

from tpu_bench.backends.iree import SESSION, CompileArgs
from tpu_bench.engine.causes import exit_text
from tpu_bench.errors import BenchError
from tpu_bench.models.onnx_file import graph_inputs, opset_of, tensor_of
from tpu_bench.models.runtime_process import toolchains_interpreter
from tpu_bench.models.trial import try_out
from tpu_bench.system.files import atomic_write, write_json
from tpu_bench.system.redaction import shorten

_OLDEST_OPSET = 17  # that the importer reads well
_FLAGS = {
    "iree-hal-target-device": "local",
    "iree-hal-local-target-device-backends": "llvm-cpu",
    "iree-llvmcpu-target-cpu": "host",
    "iree-opt-level": "O3",
    # Only matrix products get tuned kernels, on weights that are packed beforehand. So convolutions become those.
    "iree-global-opt-use-im2col-for-convs": "true",
    "iree-opt-data-tiling": "true",
    "iree-opt-experimental-early-data-tiling": "true",
    "iree-llvmcpu-stack-allocation-limit": "131072",  # layer norms need more than the default
}
_FALLBACK_FLAGS = {"iree-opt-experimental-early-data-tiling": "false"}  # slower, but it takes models such as DistilBERT


def build(args: CompileArgs) -> None:
    source, artifact = str(args.model.onnx), args.artifact
    model = onnx.load(source, load_external_data=False)
    opset = opset_of(model)
    sides = {"inputs": graph_inputs(model), "outputs": list(model.graph.output)}
    signature = {side: list(map(tensor_of, values)) for side, values in sides.items()}
    write_json(artifact.with_suffix(".json"), signature)  # the compiled module keeps no names
    del model, sides

    own = {name.lstrip("-"): value for name, value in args.options.items()}
    mlir = artifact.with_name(".partial.model.mlir")
    try:
        upgrade = ["--opset-version", str(_OLDEST_OPSET)] if opset < _OLDEST_OPSET else []
        _run("iree-import-onnx", "iree.compiler.tools.import_onnx", source, *upgrade, "-o", str(mlir))
        with atomic_write(artifact) as partial:
            try:
                _compile(mlir, _FLAGS | own, partial)
            except BenchError:
                _compile(mlir, _FLAGS | _FALLBACK_FLAGS | own, partial)
    finally:
        mlir.unlink(missing_ok=True)  # twice the size of the weights
    try_out({"open": SESSION, "artifact": artifact}, args.model.facts, args.model.precision, artifact)


def _compile(mlir: Path, flags: Mapping[str, str], module: Path) -> None:
    words = (f"--{name}={value}" for name, value in flags.items())
    _run("iree-compile", "iree.compiler.tools.scripts.iree_compile", str(mlir), *words, "-o", str(module))


def _run(program: str, module: str, *arguments: str) -> None:
    print(shlex.join([program, *arguments]), flush=True)
    interpreter = toolchains_interpreter()
    command = [interpreter.python, "-m", module, *arguments]
    done = subprocess.run(command, env=interpreter.environment, stderr=subprocess.PIPE, text=True, errors="replace")
    lines = [shorten(line, 300) for line in done.stderr.splitlines()[:200]]  # it may quote whole weights
    print(*lines, sep="\n")
    if done.returncode:
        found = (re.search("error: (.*)|(Unknown command line argument '.*?')", line) for line in lines)
        cause = next((match[1] or match[2] for match in found if match), lines[-1] if lines else "")
        raise BenchError(f"{program} failed ({exit_text(done.returncode)}): {cause}")
