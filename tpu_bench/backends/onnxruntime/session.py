"""Loads and runs a model, and makes sure that the provider that was asked for does the work."""

from __future__ import annotations

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import onnxruntime

from tpu_bench.backends.onnxruntime.nvml import Gpu
from tpu_bench.engine.child import granted_cores, granted_device
from tpu_bench.errors import BenchError
from tpu_bench.models import session
from tpu_bench.models.session import OPEN, Arrays, Tensor
from tpu_bench.results.record import Metric
from tpu_bench.system import machine
from tpu_bench.system.files import read_json
from tpu_bench.tree.targets import CPU_PROVIDER

_CUDA, _TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
_COMPUTE_OPS = re.compile("Conv|MatMul|Gemm|Attention|LSTM|GRU|RNN|Einsum")
_TOO_NEW = re.compile("ValidateOpsetForDomain|Unsupported model IR version")
_INTEGER = re.compile("^Q|Integer|Quantize")
_PRECISIONS = {"float": "FP32", "double": "FP64", "float16": "FP16", "bfloat16": "BF16"}
_PRECISIONS |= dict.fromkeys(("int8", "uint8"), "INT8")


class Session(session.Session):
    def __init__(
        self, artifact: str, provider: str = CPU_PROVIDER, options: Mapping[str, str] = {}, threads: int | None = None
    ) -> None:
        self._provider = provider
        self._gpu = Gpu(int(granted_device())) if provider in (_CUDA, _TENSORRT) else None
        # The first inference is profiled, to see where and how each operator runs.
        self._scratch = tempfile.TemporaryDirectory(prefix="tpu-bench-")
        self._kernels: list[dict[str, Any]] | None = None
        settings = onnxruntime.SessionOptions()
        settings.enable_profiling, settings.profile_file_prefix = True, f"{self._scratch.name}/profile"
        # Its own default counts the host's cores, whatever share of them a container has.
        settings.intra_op_num_threads = threads or min(granted_cores(), machine.physical_cores())
        if self._gpu and hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()  # finds CUDA and cuDNN where pip puts them
        # This fusion turns a quantised product with a float bias back into a float one.
        unwanted = ["MatMulAddFusion"] if artifact.endswith("INT8.onnx") else []
        try:
            self._session = onnxruntime.InferenceSession(
                artifact, settings, self._providers(options), disabled_optimizers=unwanted
            )
        except Exception as error:  # its errors have no common type
            if not _TOO_NEW.search(str(error)):
                raise
            message = f"the model's opset or IR version is newer than ONNX Runtime {onnxruntime.__version__} reads"
            raise BenchError(f"{message}; export it at a lower one, or upgrade") from error
        self._session.disable_fallback()
        if provider not in self._session.get_providers():
            raise BenchError(f"{provider} did not start, and ONNX Runtime fell back to the CPU; the log says why")

        self.inputs = [_tensor(value) for value in self._session.get_inputs()]
        self.outputs = [_tensor(value) for value in self._session.get_outputs()]
        self.tools = {"onnxruntime": onnxruntime.__version__, "threads": str(settings.intra_op_num_threads)}
        if provider != CPU_PROVIDER:
            self.tools |= {"provider": provider, **(self._gpu.describe() if self._gpu else {})}

    def _providers(self, options: Mapping[str, str]) -> list[tuple[str, dict[str, str]]]:
        if not self._gpu:
            return [(self._provider, dict(options))]
        device = {"device_id": granted_device()}
        cuda = {**device, "use_tf32": "0"}  # TF32 keeps only 10 bits, which is no FP32
        if self._provider == _CUDA:
            return [(_CUDA, cuda | dict(options))]
        return [(_TENSORRT, device | dict(options)), (_CUDA, cuda)]

    def infer(self, arrays: Arrays) -> Arrays:
        feed = {tensor.name: array for tensor, array in zip(self.inputs, arrays, strict=True)}
        outputs: Arrays = self._session.run(None, feed)
        if self._kernels is None:
            events = read_json(self._session.end_profiling())
            self._kernels = [event["args"] for event in events if "provider" in event.get("args", {})]
            self._scratch.cleanup()
            self._refuse_fallback(self._kernels)
        return outputs

    def _refuse_fallback(self, kernels: list[dict[str, Any]]) -> None:
        """Small operators on shapes belong on the CPU. The arithmetic does not."""
        if self._provider == CPU_PROVIDER:
            return
        on_cpu = {kernel["op_name"] for kernel in kernels if kernel["provider"] == CPU_PROVIDER}
        if heavy := sorted(filter(_COMPUTE_OPS.search, on_cpu)):
            raise BenchError(f"{self._provider} left {', '.join(heavy)} to the CPU, so this would not measure it")
        if all(kernel["provider"] != self._provider for kernel in kernels):
            raise BenchError(f"{self._provider} ran no operator of this model, so this would not measure it")

    def bind(self, arrays: Arrays) -> Callable[[], object]:
        self.infer(arrays)
        if any(tensor.dtype == "object" for tensor in (*self.inputs, *self.outputs)):  # only numbers can be bound
            feed = {tensor.name: array for tensor, array in zip(self.inputs, arrays, strict=True)}
            return partial(self._session.run, None, feed)
        device = ("cuda", int(granted_device())) if self._gpu else ("cpu", 0)
        binding = self._session.io_binding()
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array, *device) for array in arrays]
        for tensor, value in zip(self.inputs, values, strict=True):
            binding.bind_ortvalue_input(tensor.name, value)
        for tensor in self.outputs:
            binding.bind_output(tensor.name, *device)
        binding.synchronize_inputs()

        def run(_kept_alive: object = (arrays, values)) -> None:
            self._session.run_with_iobinding(binding)
            binding.synchronize_outputs()

        return run

    def precisions(self) -> Counter[str]:
        heavy = [kernel for kernel in self._kernels or () if _COMPUTE_OPS.search(kernel["op_name"])]
        types = (
            "int8" if _INTEGER.search(kernel["op_name"]) else next(iter(kernel["input_type_shape"][0]))
            for kernel in heavy
        )
        return Counter(_PRECISIONS[name] for name in types if name in _PRECISIONS)

    @contextmanager
    def metering(self) -> Iterator[dict[str, Metric]]:
        with self._gpu.metering() if self._gpu else super().metering() as metrics:
            yield metrics

    @property
    def is_metered(self) -> bool:
        return self._gpu is not None


def _tensor(value: Any) -> Tensor:
    if not value.type.startswith("tensor("):
        return Tensor(value.name, (), "object")
    element = value.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) else OPEN for size in value.shape)
    return Tensor(
        value.name, shape, {"float": "float32", "double": "float64", "string": "object"}.get(element, element)
    )
