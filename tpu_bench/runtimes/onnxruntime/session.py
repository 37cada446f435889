"""Loads and runs a model, and makes sure that the provider that was asked for does the work."""

from __future__ import annotations

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import onnxruntime

from tpu_bench.engine.grants import default_threads, granted_device
from tpu_bench.errors import BenchError, InputError, Location
from tpu_bench.runtimes import session
from tpu_bench.runtimes.onnxruntime import placement
from tpu_bench.runtimes.onnxruntime.nvml import Gpu
from tpu_bench.runtimes.onnxruntime.profiler import Profiler
from tpu_bench.runtimes.onnxruntime.provider_options import (
    CPU_PROVIDER,
    CUDA,
    TENSORRT,
    caveats,
    provider_list,
    refuse_precision,
    unwanted_optimisers,
)
from tpu_bench.runtimes.onnxruntime.settings import apply_options, unread_options
from tpu_bench.runtimes.session import OPEN, Arrays, Reading, Tensor
from tpu_bench.system.files import read_json

_TOO_NEW = re.compile("ValidateOpsetForDomain|Unsupported model IR version")


class Session(session.Session):
    inferences_in_bind = 1

    def __init__(
        self,
        artifact: str,
        provider: str = CPU_PROVIDER,
        options: Mapping[str, str] = {},
        threads: int | None = None,
        options_at: tuple[str, int] | None = None,
        keeps_float: bool = False,
    ) -> None:
        prec = next((each for each in ("FP16", "INT8") if artifact.endswith(f"{each}.onnx")), "FP32")
        self._provider, self._device = provider, options.get("device_id", granted_device())
        # The first inference is profiled, to see where and how each operator runs.
        self._scratch = tempfile.TemporaryDirectory(prefix="tpu-bench-")
        self._kernels: list[placement.Kernel] | None = None
        self._settings = settings = onnxruntime.SessionOptions()
        settings.enable_profiling, settings.profile_file_prefix = True, f"{self._scratch.name}/profile"
        settings.intra_op_num_threads = threads or default_threads()
        try:
            refuse_precision(provider, options, os.environ, prec)
            providers = provider_list(provider, apply_options(settings, options, provider), self._device, prec)
        except InputError as error:
            raise InputError(error.message, Location(*options_at) if options_at else None) from error
        self.notes = [*caveats(*providers[0], granted_device(), prec), *unread_options(options, provider)]
        self._gpu = Gpu(int(self._device)) if provider in (CUDA, TENSORRT) else None
        if self._gpu and hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()  # finds CUDA and cuDNN where pip puts them
        self._load = partial(
            onnxruntime.InferenceSession,
            *(artifact, settings, providers),
            disabled_optimizers=unwanted_optimisers(prec, keeps_float),
            enable_fallback=False,
        )
        try:
            self._session = self._load()
        except Exception as error:  # its errors have no common type
            if not _TOO_NEW.search(str(error)):
                raise
            message = f"the model's opset or IR version is newer than ONNX Runtime {onnxruntime.__version__} reads"
            raise BenchError(f"{message}; export it at a lower one, or upgrade") from error
        self._session.disable_fallback()  # older releases pass over `enable_fallback`
        if provider not in self._session.get_providers():
            raise BenchError(f"{provider} did not start, and ONNX Runtime fell back to the CPU; the log says why")

        self.inputs = [_tensor(value) for value in self._session.get_inputs()]
        self.outputs = [_tensor(value) for value in self._session.get_outputs()]
        self.tools = {"onnxruntime": onnxruntime.__version__, "threads": str(settings.intra_op_num_threads)}
        self.commit = "".join(re.findall(r"git-commit-id=(\w+)", onnxruntime.get_build_info()))
        if provider != CPU_PROVIDER:
            self.tools |= {"provider": provider, **(self._gpu.describe() if self._gpu else {})}

        # A CUDA graph that was captured from these passing buffers would be replayed in place of every later run.
        self._uncaptured = onnxruntime.RunOptions()
        self._uncaptured.add_run_config_entry("gpu_graph_id", "-1")

    def infer(self, arrays: Arrays) -> Arrays:
        feed = {tensor.name: array for tensor, array in zip(self.inputs, arrays, strict=True)}
        outputs: Arrays = self._session.run(None, feed, self._uncaptured)
        if self._kernels is None:
            self._kernels = placement.kernels_in(read_json(self._session.end_profiling()))
            self._scratch.cleanup()
            self.notes = [*self.notes, *placement.report_fallbacks(self._kernels, self._provider)]
        return outputs

    def bind(self, arrays: Arrays) -> Callable[[], object]:
        outputs = self.infer(arrays)
        if any(tensor.dtype == "object" for tensor in (*self.inputs, *self.outputs)):  # only numbers can be bound
            feed = {tensor.name: array for tensor, array in zip(self.inputs, arrays, strict=True)}
            return partial(self._session.run, None, feed)
        device = ("cuda", int(self._device)) if self._gpu else ("cpu", 0)
        binding = self._session.io_binding()
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array, *device) for array in arrays]
        for tensor, value in zip(self.inputs, values, strict=True):
            binding.bind_ortvalue_input(tensor.name, value)
        for tensor in self.outputs:
            binding.bind_output(tensor.name, *device)
        binding.synchronize_inputs()
        # A bound output keeps its first buffer. One of an open size, as of sampled speech, may not fit that again.
        varying = [x.name for x, output in zip(self.outputs, outputs, strict=True) if x.shape != output.shape]

        def run(_kept_alive: object = (arrays, values)) -> None:
            for name in varying:
                binding.bind_output(name, *device)
            self._session.run_with_iobinding(binding)
            binding.synchronize_outputs()

        return run

    def precisions(self) -> Counter[str]:
        """The nodes that fell back say nothing about a graph that the provider fused."""
        own = (kernel for kernel in self._kernels or () if kernel["provider"] == self._provider)
        heavy = [kernel for kernel in own if placement.COMPUTE_OPS.search(kernel["op_name"])]
        return Counter(filter(None, map(placement.precision_of, heavy)))

    def profile(self, arrays: Arrays, folder: str) -> Profiler:
        """A session profiles only once, and writes its optimised graph only as it loads."""
        graph = f"{folder}/optimised.onnx" if self._provider in (CPU_PROVIDER, CUDA) else ""  # a compiled one has none
        settings = self._settings
        settings.profile_file_prefix, settings.optimized_model_filepath = f"{folder}/profile", graph
        settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        del self._session
        self._session, self._kernels = self._load(), []
        self._session.disable_fallback()
        return Profiler(self._session, self.bind(arrays), graph)

    @contextmanager
    def metering(self) -> Iterator[dict[str, Reading]]:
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
