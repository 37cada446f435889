"""`torch.compile`, set so that it cannot go back to eager mode without a word."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tpu_bench.errors import BenchError, counted


class Compiler:
    def __init__(self, arguments: Mapping[str, Any], device: Any) -> None:
        from torch._dynamo import config, utils  # eager mode is spared this slow import

        config.suppress_errors, config.fail_on_recompile_limit_hit = False, True
        self._arguments, self._device, self._counters = arguments, device, utils.counters
        self.programs: list[str] = []
        self.tools: dict[str, str] = {}
        if device.type == "cpu" and arguments.get("backend", "inductor") == "inductor":
            if not (program := shutil.which(name := os.environ.get("CXX", "g++"))):
                raise BenchError(f"torch.compile takes a C++ compiler, and {name} is not there; install it, or set CXX")
            self.programs = [
                os.path.abspath(x) for x in (program, _ask(program, "-print-prog-name=cc1plus")) if "/" in x
            ]
            self.tools = {"c++": _ask(program, "--version")}

    def wrap(self, call: Callable[..., Any]) -> Any:
        return torch.compile(call, **self._arguments)

    def start(self) -> None:
        """A machine's first compilation also makes headers for all later ones, which is no time of the model's."""
        self.wrap(lambda each: each + 1)(torch.ones(64, device=self._device))
        self._counters.clear()

    def notes(self) -> list[str]:
        """Ask after an inference."""
        if not self._counters["stats"]["unique_graphs"]:
            raise BenchError(
                "torch.compile compiled nothing, so this would be eager mode; is TORCH_COMPILE_DISABLE set?"
            )
        breaks = sum(self._counters["graph_break"].values())
        return [f"{counted(breaks, 'graph break')}, around which it runs eagerly"] * bool(breaks)


def _ask(program: str, flag: str) -> str:
    return subprocess.run([program, flag], capture_output=True, text=True, check=True).stdout.partition("\n")[0]
