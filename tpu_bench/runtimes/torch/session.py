"""Runs a PyTorch model, eagerly or through `torch.compile`."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tpu_bench.engine.grants import default_threads, granted_device
from tpu_bench.errors import BenchError
from tpu_bench.runtimes.framework import FrameworkSession, compiler_cache
from tpu_bench.runtimes.session import Arrays
from tpu_bench.runtimes.torch.compiler import Compiler
from tpu_bench.runtimes.torch.loading import load
from tpu_bench.runtimes.torch.model import DTYPES, TorchModel, as_arrays
from tpu_bench.runtimes.torch.profiler import Profiler


class Session(FrameworkSession):
    model: TorchModel

    def __init__(
        self, artifact: str, device: str = "cpu", compiling: Mapping[str, Any] | None = None, threads: int | None = None
    ) -> None:
        """`compiling` has the arguments of `torch.compile`."""
        super().__init__(artifact)
        self._cache = compiler_cache(Path(artifact).resolve())
        os.environ["TORCHINDUCTOR_CACHE_DIR"], self._is_cached = str(self._cache), self._cache.exists()
        torch.set_num_threads(threads or default_threads())
        self.model, self._device = load(self.recipe["source"]), _device(device)
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False  # by default, a GPU works out FP32 convolutions in TF32
        self._compiler = None if compiling is None else Compiler(compiling, self._device)
        self._call, self._is_ready = self._compiler.wrap(self.model.call) if self._compiler else self.model.call, False
        self.programs = self._compiler.programs if self._compiler else ()
        self.commit, self.tools = torch.version.git_version, {"torch": torch.__version__}
        self.tools |= {name: sys.modules[name].__version__ for name in ("transformers", "timm") if name in sys.modules}
        self.tools |= {"threads": str(torch.get_num_threads())} | (self._compiler.tools if self._compiler else {})
        if self._device.type == "cuda":
            self.tools |= {"device": torch.cuda.get_device_name(self._device)}
        if torch.get_num_threads() != (threads or default_threads()):
            raise BenchError("the model's code sets the number of threads; leave that to `threads`")

    def runtime_files(self, loaded: list[str]) -> list[str]:
        """Compiled code follows from the rest."""
        return [file for file in super().runtime_files(loaded) if not Path(file).is_relative_to(self._cache)]

    def _make_ready(self) -> None:
        """This follows `verify`, which needs the weights as they were made."""
        model = self.model
        if (precision := self.recipe.get("precision")) not in (None, model.precision()):
            model.float_type = DTYPES[precision]
            model.module.to(model.float_type)
            self._precisions = None
        model.module.to(self._device)
        model.device, self._is_ready = self._device, True
        torch.set_grad_enabled(False)

    def infer(self, arrays: Arrays) -> Arrays:
        if (is_first := not self._is_ready) and self._compiler and not self._is_cached:
            self._compiler.start()
        started = time.perf_counter()
        outputs = as_arrays(self.bind(arrays)())
        if is_first and self._compiler:
            once = time.perf_counter()
            self.bind(arrays)()
            self.compile_seconds = 2 * once - started - time.perf_counter()
        self.notes = self._compiler.notes() if self._compiler else []
        self.notes += ["each round copies the inputs, since the model writes to them"] * self.recipe["changes_inputs"]
        return [outputs[tensor.name].copy() for tensor in self.outputs]

    def _on_copies(self, *tensors: Any) -> Any:
        return self._call(*(each.clone() for each in tensors))

    def bind(self, arrays: Arrays) -> Callable[[], object]:
        if not self._is_ready:
            self._make_ready()
        self._last_fed, call = arrays, self._on_copies if self.recipe["changes_inputs"] else self._call
        run = partial(call, *self.model.tensors(arrays))
        run = run if self._compiler else torch.inference_mode()(run)
        if self._device.type == "cpu":
            return run

        def run_to_its_end() -> object:
            result = run()
            torch.accelerator.synchronize(self._device)
            return result

        return run_to_its_end

    def profile(self, arrays: Arrays, folder: str) -> Profiler | None:
        """Hooks would change what `torch.compile` makes."""
        return None if self._compiler else Profiler(self.model.module, self.bind(arrays), self._device)


def _device(kind: str) -> Any:
    if kind == "cpu":
        return torch.device(kind)
    if (found := torch.accelerator.is_available() and torch.accelerator.current_accelerator().type) != kind:
        raise BenchError(f"PyTorch {torch.__version__} finds no {kind} device, only {found or 'the CPU'}")
    return torch.device(kind, int(granted_device()))
