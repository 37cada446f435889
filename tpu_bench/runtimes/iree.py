"""Loads a compiled module, and runs it."""

from __future__ import annotations

import atexit
import gc
import time
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from iree import runtime
from iree.runtime import version

from tpu_bench.engine.grants import default_threads
from tpu_bench.runtimes import session
from tpu_bench.runtimes.session import Arrays, Tensor
from tpu_bench.system.files import read_json

_LOADED: WeakValueDictionary[int, memoryview] = WeakValueDictionary()  # the bytes of each module that IREE holds


@atexit.register
def wait_until_unloaded() -> None:
    """One of IREE's threads may be the last to let go of a module, and it takes the GIL to free the bytes.

    A Python that is shutting down ends any thread that asks for the GIL, at which IREE's C++ aborts the process.
    """
    gc.collect()  # IREE's contexts hold themselves
    deadline = time.monotonic() + 5
    while _LOADED and time.monotonic() < deadline:
        time.sleep(0.001)


class Session(session.Session):
    def __init__(self, artifact: str, threads: int | None = None) -> None:
        threads = threads or default_threads()
        runtime.flags.parse_flags(f"--task_topology_group_count={threads}", "--task_worker_stack_size=1048576")
        config = runtime.Config("local-task")
        module = runtime.VmModule.copy_buffer(config.vm_instance, Path(artifact).read_bytes())
        _LOADED[id(module.stashed_flatbuffer_blob)] = module.stashed_flatbuffer_blob
        name = next(name for name in module.function_names if "$" not in name and not name.startswith("__"))
        self._device, self._function = config.device, runtime.load_vm_module(module, config)[name]

        signature = read_json(Path(artifact).with_suffix(".json"))
        self.inputs, self.outputs = (
            [Tensor(name, tuple(shape), dtype) for name, shape, dtype, *_ in signature[side]]
            for side in ("inputs", "outputs")
        )
        # A release's own VERSION is that of its last candidate.
        installed = (each.version for each in metadata.distributions(name="iree-base-runtime"))
        self.tools = {"iree": next(installed, version.VERSION), "threads": str(threads)}
        self.commit = version.REVISIONS.get("IREE", "")

    def infer(self, arrays: Arrays) -> Arrays:
        results: Any = self.bind(arrays)()
        results = results if isinstance(results, (tuple, list)) else [results]
        return [np.array(result.to_host(), tensor.dtype) for result, tensor in zip(results, self.outputs, strict=True)]

    def bind(self, arrays: Arrays) -> Callable[[], object]:
        return partial(self._function, *(runtime.asdevicearray(self._device, array) for array in arrays))
