"""`tpu_perf.infer`: SGInfer, over the Session of whichever backend the step runs on."""

from __future__ import annotations

import itertools
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tpu_bench.data.datum import DTYPES
from tpu_bench.engine.child import granted_device
from tpu_bench.models.session import Tensor, open_session

Result = tuple[int, list[NDArray[Any]], int]

# Plugins know no FP16 and no 64-bit type; such tensors are shown to them as the nearest type that they do.
_SHOWN_AS = {"float16": "float32", "float64": "float32", "int64": "int32", "bool": "uint8"}


def nptype(code: int) -> Any:
    return DTYPES[code].type


def sgtype(dtype: Any) -> int:
    return DTYPES.index(np.dtype(dtype))


class SGInfer:
    """Each task is run as it is put, on the one device that the step was given."""

    session: ClassVar[Mapping[str, Any]] = {}  # set by the step
    failures: ClassVar[list[str]] = []  # read by the step: metrics over failed inferences mean nothing
    board: ClassVar[str | None] = None  # read by the step, for the row's machine

    def __init__(self, bmodel_path: str, batch: int = 1, devices: Sequence[int] | None = None) -> None:
        self.bmodel_path = bmodel_path
        self._session = open_session({**self.session, "artifact": str(bmodel_path)})
        SGInfer.board = self._session.board
        self._results: deque[Result] = deque()
        self._changed = threading.Condition()
        self._ids = itertools.count(1)
        self._lock = threading.RLock()
        self._ended = False
        self._forward_seconds = 0.0

    @classmethod
    def available_devices(cls) -> tuple[int, ...]:
        return (int(granted_device()),)

    def get_input_info(self) -> dict[str, dict[str, Any]]:
        return {tensor.name: _info(tensor, 1 / tensor.scale) for tensor in self._session.inputs}

    def get_output_info(self) -> dict[str, dict[str, Any]]:
        return {tensor.name: _info(tensor, tensor.scale) for tensor in self._session.outputs}

    def put(self, *arrays: NDArray[Any]) -> int | None:
        """Return the task's id. With no arrays, end the stream."""
        with self._lock:
            task = next(self._ids) if arrays else None
            result = (task, *self.infer_one(*arrays)) if task else None
            with self._changed:
                self._ended = result is None
                self._results += [result] if result else []
                self._changed.notify_all()
            return task

    def get(self) -> Result:
        with self._changed:
            self._changed.wait_for(lambda: self._results or self._ended)
            return self.try_get()

    def try_get(self) -> Result:
        with self._changed:
            return self._results.popleft() if self._results else (0, [], 0)

    def infer_one(self, *arrays: NDArray[Any]) -> tuple[list[NDArray[Any]], bool]:
        with self._lock:
            started = time.perf_counter()
            try:
                return self._infer(arrays), True
            except Exception as error:
                if not self.failures:
                    traceback.print_exc()
                self.failures.append(str(error))
                return [], False
            finally:
                self._forward_seconds += time.perf_counter() - started

    def infer_all(
        self,
        samples: Iterable[Any],
        key_func: Callable[[int, Any], Any] | None = None,
        out_func: Callable[[Any, Any], Any] | None = None,
        in_func: Callable[[Any], Any] | None = None,
    ) -> list[Any] | None:
        results = []
        for index, sample in enumerate(samples):
            key = key_func(index, sample) if key_func else index
            outputs, _ = self.infer_one(*(in_func(sample) if in_func else sample))
            results.append(out_func(key, outputs) if out_func else outputs)
        return results or None

    def get_durations(self) -> list[int]:
        """Return the microseconds before, in and after the forward pass. A Session's whole call counts as forward."""
        return [0, round(self._forward_seconds * 1e6), 0]

    def empty(self) -> bool:
        return not self._results

    def stopped(self) -> bool:
        return self._ended

    def wait_to_stop(self) -> None:
        self.put()

    def show(self) -> None:
        print(f"{self.bmodel_path}: {self._forward_seconds:.3f} s in inference")

    def _infer(self, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """A short batch is padded, and the outputs are cut to match."""
        inputs = self._session.inputs
        if len(arrays) != len(inputs):
            raise ValueError(f"the model takes {len(inputs)} inputs, but got {len(arrays)}")
        fitted = [_fit(np.asarray(array), tensor) for array, tensor in zip(arrays, inputs, strict=True)]
        outputs = [array.astype(_SHOWN_AS.get(array.dtype.name, array.dtype)) for array in self._session.infer(fitted)]
        if np.size(arrays[0]) == fitted[0].size:
            return outputs
        size = len(fitted[0])
        kept = np.size(arrays[0]) * size // fitted[0].size
        return [array[:kept] if len(array) == size else array for array in outputs]


def _info(tensor: Tensor, scale: float) -> dict[str, Any]:
    return {"scale": scale, "dtype": sgtype(_SHOWN_AS.get(tensor.dtype, tensor.dtype)), "shape": list(tensor.shape)}


def _fit(array: NDArray[Any], tensor: Tensor) -> NDArray[Any]:
    if array.dtype.kind == "f" and np.dtype(tensor.dtype).kind != "f":
        raise ValueError(f"the input {tensor.name!r} takes {tensor.dtype}, not {array.dtype}; quantise it first")
    same_axes = array.ndim != len(tensor.shape) or array.shape[1:] == tensor.shape[1:]
    per_sample = int(np.prod(tensor.shape[1:]))
    if not same_axes or array.size % per_sample or not 0 < array.size <= np.prod(tensor.shape):
        raise ValueError(f"the input {tensor.name!r} takes the shape {list(tensor.shape)}, not {list(array.shape)}")
    return np.resize(array, tensor.shape).astype(tensor.dtype, copy=False)
