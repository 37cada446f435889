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
from tpu_bench.errors import BenchError, counted
from tpu_bench.runtimes.framework import FrameworkSession, compiler_cache
from tpu_bench.runtimes.session import Arrays
from tpu_bench.runtimes.torch.loading import load
from tpu_bench.runtimes.torch.model import DTYPES, TorchModel, as_arrays


class Session(FrameworkSession):
    model: TorchModel

    def __init__(
        self, artifact: str, device: str = "cpu", compiling: Mapping[str, Any] | None = None, threads: int | None = None
    ) -> None:
        """`compiling` has the arguments of `torch.compile`."""
        super().__init__(artifact)
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(compiler_cache(Path(artifact)))
        torch.set_num_threads(threads or default_threads())
        self.model, self._device = load(self.recipe["source"]), _device(device)
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False  # by default, a GPU works out FP32 convolutions in TF32
        self._is_compiled, self._is_ready = compiling is not None, False
        self._call = self.model.call if compiling is None else _compiled(self.model.call, compiling)
        self.commit, self.tools = torch.version.git_version, {"torch": torch.__version__}
        self.tools |= {name: sys.modules[name].__version__ for name in ("transformers", "timm") if name in sys.modules}
        self.tools |= {"threads": str(torch.get_num_threads())}
        if self._device.type == "cuda":
            self.tools |= {"device": torch.cuda.get_device_name(self._device)}
        if torch.get_num_threads() != (threads or default_threads()):
            raise BenchError("the model's code sets the number of threads; leave that to `threads`")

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
        is_first, started = not self._is_ready, time.perf_counter()
        outputs = as_arrays(self.bind(arrays)())
        if is_first and self._is_compiled:
            once = time.perf_counter()
            self.bind(arrays)()
            self.compile_seconds = 2 * once - started - time.perf_counter()
        self.notes = _compiled_as_asked() if self._is_compiled else []
        return [outputs[tensor.name].copy() for tensor in self.outputs]

    def bind(self, arrays: Arrays) -> Callable[[], object]:
        if not self._is_ready:
            self._make_ready()
        self._last_fed, run = arrays, partial(self._call, *self.model.tensors(arrays))
        run = run if self._is_compiled else torch.inference_mode()(run)
        if self._device.type == "cpu":
            return run

        def run_to_its_end() -> object:
            result = run()
            torch.accelerator.synchronize(self._device)
            return result

        return run_to_its_end


def _device(kind: str) -> Any:
    if kind == "cpu":
        return torch.device(kind)
    if (found := torch.accelerator.is_available() and torch.accelerator.current_accelerator().type) != kind:
        raise BenchError(f"PyTorch {torch.__version__} finds no {kind} device, only {found or 'the CPU'}")
    return torch.device(kind, int(granted_device()))


def _compiled(call: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """By default, it goes back to eager mode after eight shapes."""
    from torch._dynamo import config

    config.suppress_errors, config.fail_on_recompile_limit_hit = False, True
    return torch.compile(call, **arguments)


def _compiled_as_asked() -> list[str]:
    """Return the row's notes."""
    from torch._dynamo.utils import counters

    if not counters["stats"]["unique_graphs"]:
        raise BenchError("torch.compile compiled nothing, so this would time eager mode; is TORCH_COMPILE_DISABLE set?")
    breaks = sum(counters["graph_break"].values())
    return [f"{counted(breaks, 'graph break')}, around which it runs eagerly"] * bool(breaks)
