"""Each module's own time, without that of the modules that it calls."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tpu_bench.runtimes import profile
from tpu_bench.runtimes.framework import precision_name
from tpu_bench.runtimes.profile import Kernel, Profile


class Profiler(profile.Profiler):
    def __init__(self, model: Any, run: Callable[[], object], device: Any) -> None:
        self._run, self._device = run, device
        self._about: dict[str, tuple[str, str]] = {}
        self._running: list[str] = []
        self._since = 0.0
        self._round: dict[str, float] = defaultdict(float)
        self._turns: list[list[dict[str, float]]] = []
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                module.register_forward_pre_hook(partial(self._enter, name or type(module).__name__))
                module.register_forward_hook(self._leave)
        run()

    def _stop_clock(self) -> None:
        if self._device.type != "cpu":
            torch.accelerator.synchronize(self._device)
        if self._running:
            self._round[self._running[-1]] += (time.perf_counter() - self._since) * 1000

    def _enter(self, name: str, module: Any, inputs: Any) -> None:
        self._stop_clock()
        if name not in self._about:
            tensors = (*module.parameters(recurse=False), *filter(torch.is_tensor, inputs))
            self._about[name] = type(module).__name__, precision_name(tensors[0].dtype) if tensors else ""
        self._running.append(name)
        self._since = time.perf_counter()

    def _leave(self, *_: Any) -> None:
        self._stop_clock()
        self._running.pop()
        self._since = time.perf_counter()

    def take(self, rounds: int) -> None:
        self._turns.append([])
        for _ in range(rounds):
            self._round, self._running = defaultdict(float), []
            self._run()
            self._turns[-1].append(self._round)

    def finish(self) -> Profile:
        def times(name: str) -> list[float]:
            return [statistics.median(each[name] for each in turn) for turn in self._turns]

        device = self._device.type.upper()
        return Profile([Kernel(name, op, times(name), prec, device) for name, (op, prec) in self._about.items()])
