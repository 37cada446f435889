"""Loads and runs a model."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from tpu_bench import machine
from tpu_bench.backends.session import Tensor, example_inputs
from tpu_bench.engine.child import granted_cores
from tpu_bench.files import whole_file

PROVIDERS = ["CPUExecutionProvider"]


class Session:
    def __init__(self, artifact: str, threads: int | None = None) -> None:
        options = onnxruntime.SessionOptions()
        # Its own default counts the host's cores, whatever share of them a container has.
        options.intra_op_num_threads = threads or min(granted_cores(), machine.physical_cores())
        self._session = onnxruntime.InferenceSession(artifact, options, providers=PROVIDERS)
        self.inputs: Sequence[Tensor] = [_tensor(value) for value in self._session.get_inputs()]
        self.outputs: Sequence[Tensor] = [_tensor(value) for value in self._session.get_outputs()]
        self._input_names = [tensor.name for tensor in self.inputs]
        self._output_names = [tensor.name for tensor in self.outputs]
        self.tools: Mapping[str, str] = {
            "onnxruntime": onnxruntime.__version__,
            "threads": str(options.intra_op_num_threads),
        }

    def infer(self, arrays: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        return self._session.run(self._output_names, dict(zip(self._input_names, arrays, strict=True)))  # type: ignore[no-any-return]


def _tensor(value: Any) -> Tensor:
    element = value.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) else -1 for size in value.shape)
    return Tensor(value.name, shape, {"float": "float32", "double": "float64"}.get(element, element))


def prove_it_runs(artifact: str) -> None:
    session = Session(artifact)
    session.infer(example_inputs(session.inputs))


def build_fp32(source: str, artifact: str) -> None:
    """ONNX Runtime optimises for the processor as it loads, so the artifact is the graph itself."""
    prove_it_runs(source)
    with whole_file(artifact) as partial:
        shutil.copyfile(source, partial)
