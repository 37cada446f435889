"""An NVIDIA GPU's name, power and memory, from NVML. What it cannot tell is left unknown."""

from __future__ import annotations

import importlib
import os
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from tpu_bench.runtimes.session import Reading
from tpu_bench.system.files import MIB

_POLL_SECONDS = 0.004


class Gpu:
    def __init__(self, ordinal: int) -> None:
        """Create this before CUDA starts, so that CUDA numbers the devices as NVML does."""
        in_bus_order = os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID") == "PCI_BUS_ID"
        os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")  # TensorRT would otherwise work FP32 out in 10 bits
        self._handle = None
        try:
            self._nvml = importlib.import_module("pynvml")
            self._nvml.nvmlInit()
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            name = visible.split(",")[ordinal].strip() if visible else str(ordinal)
            if not name.isdigit():
                self._handle = self._nvml.nvmlDeviceGetHandleByUUID(name)
            elif in_bus_order or self._nvml.nvmlDeviceGetCount() == 1:
                self._handle = self._nvml.nvmlDeviceGetHandleByIndex(int(name))
        except Exception as error:  # the library, the driver or the device is missing
            print(f"no power or device memory, since NVML is not at hand (pip install nvidia-ml-py): {error}")
        self._memory_before = self._used_memory()

    def describe(self) -> dict[str, str]:
        return {"device": str(name)} if (name := self._ask("Name")) else {}

    @contextmanager
    def metering(self) -> Iterator[dict[str, Reading]]:
        metrics: dict[str, Reading] = {}
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            mean = pool.submit(self._mean_milliwatts, stop)
            try:
                yield metrics
            finally:
                stop.set()
        milliwatts = mean.result()
        metrics["power"] = Reading(milliwatts and milliwatts / 1000, "W")
        metrics["device_memory"] = Reading((held := self._held_memory()) and held / MIB, "MiB")

    def _mean_milliwatts(self, stop: threading.Event) -> float | None:
        """The energy counter moves only every 20 to 100 ms, so measure from its first move to its last."""
        readings, draws = [], []
        while self._handle is not None and not stop.wait(_POLL_SECONDS):
            if millijoules := self._ask("TotalEnergyConsumption"):
                readings.append((millijoules, time.perf_counter()))
            elif draw := self._ask("PowerUsage"):  # GPUs before Volta have no counter
                draws.append(draw)
        moves = [later for earlier, later in pairwise(readings) if later[0] != earlier[0]]
        if len(moves) > 1:
            return float((moves[-1][0] - moves[0][0]) / (moves[-1][1] - moves[0][1]))
        return statistics.fmean(draws) if draws else None

    def _held_memory(self) -> int | None:
        """Return this process's GPU memory. In a container its PID differs, so use the growth of the device's."""
        processes = self._ask("ComputeRunningProcesses") or ()
        if own := next((process.usedGpuMemory for process in processes if process.pid == os.getpid()), None):
            return int(own)
        before, now = self._memory_before, self._used_memory()
        return now - before if now and before is not None and now > before else None

    def _used_memory(self) -> int | None:
        return int(memory.used) if (memory := self._ask("MemoryInfo")) else None

    def _ask(self, what: str) -> Any:
        if self._handle is None:
            return None
        try:
            return getattr(self._nvml, f"nvmlDeviceGet{what}")(self._handle)
        except self._nvml.NVMLError:
            return None
