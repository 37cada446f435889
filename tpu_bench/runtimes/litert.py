"""LiteRT: runs a `.tflite` file, on its own kernels or through a delegate."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import ai_edge_litert
from ai_edge_litert.interpreter import Interpreter, OpResolverType, load_delegate

from tpu_bench.engine.grants import default_threads
from tpu_bench.errors import BenchError, counted
from tpu_bench.runtimes import session
from tpu_bench.runtimes.session import OPEN, Arrays, Tensor

XNNPACK, NONE = "xnnpack", "none"
_COMPUTE_OPS = re.compile("CONV|FULLY_CONNECTED|MATMUL|LSTM|RNN")


class Session(session.Session):
    def __init__(
        self, artifact: str, delegate: str = XNNPACK, options: Mapping[str, str] = {}, threads: int | None = None
    ) -> None:
        threads, is_a_library = threads or default_threads(), delegate not in (XNNPACK, NONE)
        try:
            delegates = [load_delegate(delegate, dict(options))] if is_a_library else []
        except (OSError, ValueError, AttributeError) as error:
            raise BenchError(f"the delegate {delegate} did not load: {error}") from error
        kernels = OpResolverType.AUTO if delegate == XNNPACK else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._interpreter = interpreter = Interpreter(
            artifact, num_threads=threads, experimental_delegates=delegates, experimental_op_resolver_type=kernels
        )
        self.inputs = list(map(_tensor, interpreter.get_input_details()))
        self.outputs = list(map(_tensor, interpreter.get_output_details()))
        self._shapes: list[tuple[int, ...]] = []
        self._delegate = delegate
        self.tools = {
            "litert": ai_edge_litert.__version__,
            "threads": str(threads),
            "delegate": os.path.basename(delegate),
        }
        if all(OPEN not in tensor.shape[1:] for tensor in self.inputs):
            self._allocate([tuple(port["shape"]) for port in interpreter.get_input_details()])

    def _allocate(self, shapes: list[tuple[int, ...]]) -> None:
        for port, shape in zip(self._interpreter.get_input_details(), shapes, strict=True):
            if tuple(port["shape"]) != shape:
                self._interpreter.resize_tensor_input(port["index"], shape, strict=True)
        self._interpreter.allocate_tensors()
        self._shapes, self.notes = shapes, [] if self._delegate == NONE else self._left_by_the_delegate()

    def _left_by_the_delegate(self) -> list[str]:
        """Return the row's notes. A delegate that does not take an operator leaves it to the CPU without a word."""
        nodes = self._interpreter._get_ops_details()  # those of the file, then one for each part that was delegated
        makers = {int(tensor): node for node in nodes for tensor in node["outputs"]}
        wanted, planned = [port["index"] for port in self._interpreter.get_output_details()], {}
        for tensor in wanted:
            if (node := makers.get(tensor)) and node["index"] not in planned:
                planned[node["index"]] = node["op_name"]
                wanted += map(int, node["inputs"])
        left = Counter(name for name in planned.values() if name != "DELEGATE")
        if self._delegate != XNNPACK and "DELEGATE" not in planned.values():
            raise BenchError(f"{self._delegate} took no operator of this model, so this would not measure it")
        if self._delegate != XNNPACK and (heavy := sorted(filter(_COMPUTE_OPS.search, left))):
            raise BenchError(f"{self._delegate} left {', '.join(heavy)} to the CPU, so this would not measure it")
        operators = ", ".join(f"{count} {name}" for name, count in left.most_common())
        return [f"{counted(left.total(), 'operator')} not delegated: {operators}"] * bool(left)

    def infer(self, arrays: Arrays) -> Arrays:
        self.bind(arrays)()
        return [self._interpreter.get_tensor(port["index"]) for port in self._interpreter.get_output_details()]

    def bind(self, arrays: Arrays) -> Callable[[], object]:
        if (shapes := [array.shape for array in arrays]) != self._shapes:
            self._allocate(shapes)
        self._interpreter.reset_all_variables()  # or a sample would get the state that the last one left
        for port, array in zip(self._interpreter.get_input_details(), arrays, strict=True):
            self._interpreter.set_tensor(port["index"], array)
        invoke: Callable[[], object] = self._interpreter.invoke
        return invoke


def _tensor(port: Mapping[str, Any]) -> Tensor:
    scale, zero_point = port["quantization"]
    dtype = port["dtype"].__name__.replace("bytes_", "object")
    return Tensor(port["name"], tuple(map(int, port["shape_signature"])), dtype, scale or 1.0, zero_point)
