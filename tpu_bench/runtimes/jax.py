"""A JAX function, compiled by XLA for the CPU, a GPU or a Google TPU."""

from __future__ import annotations

import math
import os
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend import core
from numpy.typing import NDArray

from tpu_bench.engine.grants import default_threads, granted_device
from tpu_bench.errors import BenchError, InputError, Location
from tpu_bench.runtimes.framework import (
    NARROWEST_FIRST,
    FrameworkModel,
    FrameworkSession,
    Source,
    Work,
    call_users_function,
    declare,
    holds_quantised_weights,
    named_outputs,
    precision_name,
)
from tpu_bench.runtimes.session import Arrays

_OPSET = 21


class JaxModel(FrameworkModel):
    def __init__(self, source: Source) -> None:
        jax.config.update("jax_enable_compilation_cache", False)  # a compile time is to be a whole one
        function, given, are_keywords = call_users_function(source, "jax")
        self.file = source["jax"].rpartition(":")[0]
        if other := next((name for name, each in (given or {}).items() if not _is_array(each)), None):
            message = f"the example for {other!r} is no array; let the function hold its parameters, as `partial` does"
            raise InputError(message, Location(self.file))
        examples = given and {name: _as_array(jax.numpy.asarray(each)) for name, each in given.items()}
        self.inputs, self.examples = declare(function, examples, source), list((examples or {}).values())
        self._types = [jax.numpy.asarray(each).dtype for each in (given or {}).values()] or [None] * len(self.inputs)
        self._function, self._keywords = function, [each.name for each in self.inputs] if are_keywords else []
        self.shapes: Sequence[Sequence[int]] = ()

    def call(self, *arrays: Any) -> OrderedDict[str, Any]:
        """JAX would sort a plain dict, and a harness takes the first output."""
        keywords = dict(zip(self._keywords, arrays, strict=False))
        result = self._function(**keywords) if keywords else self._function(*arrays)
        if not (outputs := OrderedDict(named_outputs(result, _is_array))):
            raise InputError(f"the model returns no array, but {type(result).__name__}")
        return outputs

    def flat(self, *arrays: Any) -> tuple[Any, ...]:
        return tuple(self.call(*arrays).values())

    def typed(self, arrays: Arrays) -> list[NDArray[Any]]:
        """BF16 travels as float32."""
        return [np.asarray(array, dtype) for array, dtype in zip(arrays, self._types, strict=True)]

    def run(self, arrays: Arrays) -> dict[str, NDArray[Any]]:
        self.shapes = [array.shape for array in arrays]
        with jax.default_matmul_precision("highest"):
            return {name: _as_array(each) for name, each in jax.jit(self.call)(*self.typed(arrays)).items()}

    @cached_property
    def _traced(self) -> Any:
        zeros = [np.zeros(shape, each.dtype) for shape, each in zip(self.shapes, self.inputs, strict=True)]
        return jax.make_jaxpr(self.call)(*self.typed(zeros))

    def work(self, arrays: Arrays) -> Work:
        return _work(self._traced.jaxpr)

    def precision(self) -> str:
        found = [*_work(self._traced.jaxpr).precisions, *("INT8" for x in self.weights() if holds_quantised_weights(x))]
        return next((each for each in NARROWEST_FIRST if each in found), "FP32")

    def weights(self) -> Iterable[NDArray[Any]]:
        closed = [self._traced]
        for each in closed:  # a function that is jitted already holds its own
            closed += (x for step in each.jaxpr.eqns for x in step.params.values() if isinstance(x, core.ClosedJaxpr))
        arrays = {id(array): array for each in closed for array in each.consts}.values()
        return [np.asarray(x) for x in arrays if not jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)]

    def export(self, arrays: Arrays, open_axes: Sequence[Sequence[int]], outputs: list[str], file: str) -> list[int]:
        import jax2onnx

        if any(open_axes):
            raise InputError("a JAX function is converted at fixed shapes; leave out `dynamic_axes`")
        names = {"input_names": [each.name for each in self.inputs], "output_names": outputs}
        shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays]
        jax2onnx.to_onnx(self.flat, shapes, opset=_OPSET, return_mode="file", output_path=file, **names)
        return []


class Session(FrameworkSession):
    model: JaxModel

    def __init__(self, artifact: str, device: str = "cpu", threads: int | None = None) -> None:
        super().__init__(artifact)
        os.environ["PJRT_NPROC"] = str(threads := threads or default_threads())  # the size of XLA's pool
        jax.config.update("jax_platforms", "cpu" if device == "cpu" else "")
        try:
            self._device = jax.devices(device)[0 if device == "cpu" else int(granted_device())]
        except (RuntimeError, IndexError) as error:
            raise BenchError(
                f"JAX finds no {device} device {granted_device()}, and would use the CPU: {error}"
            ) from error
        if device != "cpu":  # by default, a TPU works out FP32 products in BF16, and a GPU in TF32
            jax.config.update("jax_default_matmul_precision", "highest")
        self.model = JaxModel(self.recipe["source"])
        self.model.shapes = self.recipe["shapes"]
        self._compiled = jax.jit(self.model.flat)
        self.tools = {"jax": jax.__version__} | (
            {"threads": str(threads)} if device == "cpu" else {"device": self._device.device_kind}
        )

    def infer(self, arrays: Arrays) -> Arrays:
        if self.compile_seconds is None:
            started = time.perf_counter()
            self._compiled.lower(*self._on_the_device(arrays)).compile()
            self.compile_seconds = time.perf_counter() - started
        result: Any = self.bind(arrays)()
        if others := {x for each in result for x in each.devices()} - {self._device}:
            raise BenchError(f"the model's code computes on {others.pop()}, and not on {self._device}")
        return list(map(_as_array, result))

    def _on_the_device(self, arrays: Arrays) -> Any:
        return jax.block_until_ready(jax.device_put(self.model.typed(arrays), self._device))

    def bind(self, arrays: Arrays) -> Callable[[], object]:
        if jax.config.jax_disable_jit:
            raise BenchError("JAX_DISABLE_JIT is set, so XLA would not compile the model")
        self._last_fed, compiled, given = arrays, self._compiled, self._on_the_device(arrays)
        return lambda: jax.block_until_ready(compiled(*given))  # a call returns before its work is done


def _is_array(value: Any) -> bool:
    return isinstance(value, (jax.Array, np.ndarray, np.generic))


def _as_array(value: Any) -> NDArray[Any]:
    return np.asarray(value, np.float32 if value.dtype == jax.numpy.bfloat16 else None)


def _work(jaxpr: Any) -> Work:
    counts: list[int | None] = []
    precisions, steps = Counter[str](), len(jaxpr.eqns)
    for step in jaxpr.eqns:
        if (name := step.primitive.name) in ("dot_general", "conv_general_dilated"):
            precisions[precision_name(step.invars[1].aval.dtype)] += 1
            counts.append(2 * math.prod(step.outvars[0].aval.shape) * _depth(step))
        for inner in map(_work, core.jaxprs_in_params(step.params)):
            precisions += inner.precisions
            steps += inner.steps * step.params.get("length", 1)
            is_known = inner.operations == 0 or name not in ("while", "cond")
            counts.append(inner.operations and inner.operations * step.params.get("length", 1) if is_known else None)
    del precisions[""]
    return Work(None if None in counts else sum(filter(None, counts)), precisions, steps)


def _depth(step: Any) -> int:
    """Return the number of products that are summed for one output."""
    weights, axes = step.invars[1].aval.shape, step.params["dimension_numbers"]
    if step.primitive.name == "dot_general":
        return int(math.prod(weights[axis] for axis in axes[0][1]))
    return int(math.prod(weights) // weights[axes.rhs_spec[0]] // math.prod(step.params["lhs_dilation"]))
