"""Loads a PyTorch or JAX model in a process of its own, settles its shapes, and tries it."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpu_bench import runtimes
from tpu_bench.errors import BenchError, InputError, Location, install_line, locating
from tpu_bench.models import FrameworkArgs, Request
from tpu_bench.models.closeness import TOLERANCE, distance
from tpu_bench.models.facts import check_precision, facts_of
from tpu_bench.models.runtime_process import Interpreter, RuntimeProcess, toolchains_interpreter
from tpu_bench.models.session import Arrays, Tensor, example_inputs, tensors_in
from tpu_bench.models.shapes import named_batch_axes, settle
from tpu_bench.runtimes.declared import Declared
from tpu_bench.system.redaction import shorten

_TORCH, _JAX = "tpu_bench.runtimes.torch.loading:load", "tpu_bench.runtimes.jax:JaxModel"


class Framework:
    """A process of PyTorch or JAX that holds one model."""

    def __init__(self, process: RuntimeProcess, source: Mapping[str, Any]) -> None:
        self.process, self.source = process, {key: value for key, value in source.items() if key != "pip"}
        about = self.call("framework:load", opener=_JAX if "jax" in source else _TORCH, source=source)
        self.inputs, self.examples = [Declared(*each) for each in about["inputs"]], about["examples"]

    def __enter__(self) -> Framework:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.close()

    def call(self, function: str, **arguments: object) -> Any:
        return self.process.ask("call", f"{runtimes.__name__}.{function}", arguments)

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of its FrameworkModel."""
        return self.call("framework:ask", method=method, arguments=arguments)


def start_framework(
    form: str, source: Mapping[str, Any], python: str, env: Mapping[str, str] = {}, is_quiet: bool = False
) -> Framework:
    """It runs on `python`, or else in the step's toolchain."""
    interpreter = Interpreter(python) if python else toolchains_interpreter()
    process = RuntimeProcess(interpreter._replace(env={**env, **interpreter.env}), f"{form}'s process", is_quiet)
    try:
        return Framework(process, source)
    except BenchError as error:
        if "No module named" in error.message and python not in ("", sys.executable):
            error.message += "; `model.pip` adds packages to the toolchain that converts it"
        elif "No module named" in error.message and "folder" in source and interpreter.python == sys.executable:
            error.message += f"; {install_line('torch')}"
        raise


class LoadedModel:
    """It has run once, at the shapes that were asked for."""

    def __init__(self, framework: Framework, request: Request) -> None:
        self.framework, self.request, inputs = framework, request, framework.inputs
        self.facts = facts_of(inputs, *settle(inputs, named_batch_axes(inputs), request), request)
        self.inputs = tensors_in(self.facts)
        pairs = zip(self.facts["open_axes"], self.inputs, strict=True)
        self.dynamic_axes = [[x for x in axes if request.dynamic and x != each.batch_axis] for axes, each in pairs]
        self.example = self.batch(seed=0)
        try:
            self.outputs: dict[str, NDArray[Any]] = framework.ask("run", self.example)
        except BenchError as error:
            shapes = shorten(", ".join(f"{x.name} {list(x.shape)}" for x in self.inputs), 100)
            raise type(error)(f"{error.message} (fed {shapes})", error.where) from error
        self._refuse_state()
        self.precision: str = framework.ask("precision")
        self.survey = framework.ask("survey", self.example)
        self.facts["gops"] = self.survey["operations"] / 1e9 if self.survey["operations"] else None

    def _refuse_state(self) -> None:
        """Each sample's score, and each round's work, would depend on those before it."""
        with suppress(BenchError):  # it need not take noise
            self.framework.ask("run", self.batch(seed=1))
        again = self.framework.ask("run", self.example)
        if name := next((name for name, x in self.outputs.items() if distance(again[name], x) > TOLERANCE), None):
            message = f"the model keeps state between calls: {name!r} differs when it is fed the same again"
            raise InputError(f"{message}; let it take its state as an input, and return the new one")

    def batch(self, seed: int) -> Arrays:
        """Another seed gives other values, tokens and padding, which a converter must not have taken for constants."""
        random, examples = np.random.default_rng(seed), self.framework.examples or [None] * len(self.inputs)

        def array(tensor: Tensor, example: NDArray[Any] | None, made_up: NDArray[Any]) -> NDArray[Any]:
            if tensor.given is not None:
                return made_up
            if example is not None and example.size and not (seed and made_up.dtype.kind == "f"):
                return np.roll(np.resize(example, tensor.shape), seed)
            if rows := self.facts["table_sizes"].get(tensor.name):
                return random.integers(min(rows // 4, 999), min(rows, 2000), tensor.shape, tensor.dtype)
            if seed and tensor.name == "attention_mask" and made_up.ndim == 2:
                made_up[:, 1 + made_up.shape[1] // 2 :] = 0
            return made_up

        return list(map(array, self.inputs, examples, example_inputs(self.inputs, seed)))


@contextmanager
def loaded(args: FrameworkArgs, env: Mapping[str, str] = {}, is_quiet: bool = False) -> Iterator[LoadedModel]:
    with (
        locating(Location(*args.request.model_at)),
        start_framework(args.format, args.source, args.python, env, is_quiet) as framework,
    ):
        check_precision((model := LoadedModel(framework, args.request)).precision, args.request)
        yield model
        framework.process.runtime_files()
