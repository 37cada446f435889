"""A model that is code: a PyTorch module or a JAX function. Each process builds it anew, from its recipe."""

from __future__ import annotations

import dataclasses
import inspect
import os
import pkgutil
import random
import site
import sys
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tpu_bench.errors import BenchError, InputError, Location, short_path, suggestion
from tpu_bench.runtimes.declared import Declared
from tpu_bench.runtimes.session import Arrays, Session, Tensor
from tpu_bench.system.files import MIB, file_digest, read_json
from tpu_bench.system.python_files import locating_exceptions, python_name

Source = Mapping[str, Any]  # a case's `model`
_PRECISIONS = {"float32": "FP32", "float16": "FP16", "bfloat16": "BF16", "float64": "FP64"}
_PRECISIONS |= dict.fromkeys(("int8", "uint8", "qint8", "quint8"), "INT8")
NARROWEST_FIRST = ("INT8", "FP16", "BF16", "FP32", "FP64")
# These may be checkouts, outside site-packages.
_FRAMEWORKS = ("torch", "torchgen", "functorch", "transformers", "timm", "jax", "jaxlib", "flax", "numpy")
_QUICK_TO_HASH = 16 * MIB  # a larger file holds weights, which have a checksum of their own


class Work(NamedTuple):
    """The convolutions and matrix products of one inference."""

    operations: int | None
    precisions: Counter[str]
    steps: int = 0  # operators of any kind
    changes_inputs: bool = False


class FrameworkModel(ABC):
    inputs: Sequence[Declared]
    examples: Arrays = ()  # the user's own, if there are any
    file = ""  # the user's

    @abstractmethod
    def precision(self) -> str:
        """Ask after a run."""

    @abstractmethod
    def run(self, arrays: Arrays) -> dict[str, NDArray[Any]]: ...

    @abstractmethod
    def work(self, arrays: Arrays) -> Work: ...

    @abstractmethod
    def weights(self) -> Iterable[NDArray[Any]]: ...

    @abstractmethod
    def export(self, arrays: Arrays, open_axes: Sequence[Sequence[int]], outputs: list[str], file: str) -> list[int]:
        """Write it as ONNX. Return the least and the greatest sizes that the exporter assumed of open axes."""

    def checksum(self) -> int:
        checksum = 0
        for array in self.weights():
            checksum = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, checksum)
        return checksum

    def survey(self, arrays: Arrays) -> dict[str, Any]:
        about = {**self.work(arrays)._asdict(), "checksum": self.checksum()}
        return about | {"weight_bytes": sum(array.nbytes for array in self.weights())}


def precision_name(dtype: object) -> str:
    return _PRECISIONS.get(str(dtype).removeprefix("torch."), "")


def holds_quantised_weights(array: NDArray[Any]) -> bool:
    """A mask holds only 0 and 1."""
    return array.dtype.name in ("int8", "uint8") and array.ndim > 1 and bool((array >> 1).any())


def seed() -> None:
    """So that untrained weights are the same in every process, and noise the same in every trial."""
    random.seed(0)
    np.random.seed(0)


def call_users_function(source: Source, key: str) -> tuple[Any, dict[str, Any] | None, bool]:
    """Return its model, its examples by the inputs' names, and whether those are passed as keywords."""
    function = python_name(source[key])
    assert function
    seed()
    with locating_exceptions(function.file, InputError):
        made = function.load()(**source.get("args", {}))
    model, examples = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
    if not callable(model):
        message = f"{function.name} must return a model, or a model and its example inputs, not {type(model).__name__}"
        raise InputError(message, Location(function.file))
    if examples is None or isinstance(examples, Mapping):
        return model, dict(examples) if examples else None, bool(examples)
    examples = examples if isinstance(examples, (tuple, list)) else [examples]
    names = [each.name for each in _parameters(model)]
    names += (f"input_{place}" for place in range(len(names), len(examples)))
    return model, dict(zip(names, examples, strict=False)), False


def _parameters(model: Any) -> list[inspect.Parameter]:
    try:
        found = inspect.signature(getattr(model, "forward", model)).parameters.values()
    except ValueError:  # TorchScript's
        return []
    return [each for each in found if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def declare(model: Any, examples: Mapping[str, NDArray[Any]] | None, source: Source) -> list[Declared]:
    """Without examples, each parameter that has no default takes float32."""
    if examples is None:
        names = [each.name for each in _parameters(model) if each.default is each.empty] or ["input"]
        inputs = {name: Declared(name, None, "float32") for name in names}
    else:
        inputs = {name: Declared(name, [None] * x.ndim, str(x.dtype), x.shape) for name, x in examples.items()}
    for name, sizes in source.get("axes", {}).items():
        if name not in inputs:
            raise InputError(f"`model.axes`: the model has no input {name!r}{suggestion(name, inputs, cutoff=0)}")
        if (example := inputs[name].example) is not None and len(example) != len(sizes):
            raise InputError(f"`model.axes` gives {name!r} {len(sizes)} axes, but its example is {list(example)}")
        inputs[name] = inputs[name]._replace(sizes=sizes)
    return list(inputs.values())


def named_outputs(value: Any, is_array: Callable[[Any], bool], name: str = "") -> Iterator[tuple[str, Any]]:
    """A model may return arrays in tuples, maps and dataclasses, to any depth."""
    if is_array(value):
        yield name or "output", value
    elif isinstance(value, (tuple, list)):
        names = getattr(value, "_fields", None) or [x if name else f"output_{x}" for x in range(len(value))]
        yield from named_outputs(dict(zip(names, value, strict=True)), is_array, name)
    elif isinstance(value, Mapping) or dataclasses.is_dataclass(value):
        for key, each in (value if isinstance(value, Mapping) else vars(value)).items():
            yield from named_outputs(each, is_array, f"{name}.{key}".lstrip("."))


_loaded: list[FrameworkModel] = []
_opened: set[str] = set()


def load(opener: str, source: Source) -> dict[str, Any]:
    """A step calls this, and then `ask`."""
    model_of = pkgutil.resolve_name(opener)
    sys.addaudithook(_note_opened)  # it slows Python down, so no timing process has it
    _loaded[:] = [model := model_of(source)]
    return {"inputs": model.inputs, "examples": model.examples}


def ask(method: str, arguments: Sequence[Any]) -> Any:
    with locating_exceptions(_loaded[0].file) if _loaded[0].file else nullcontext():
        return getattr(_loaded[0], method)(*arguments)


def _note_opened(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _opened.add(os.path.abspath(os.fsdecode(arguments[0])))


def files_read() -> dict[str, str]:
    """Return the digests of the files that went into the model, without those of Python and of the system."""
    ours = os.path.dirname(os.path.dirname(__file__))
    places: tuple[str, ...] = (*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(os.__file__), ours)
    places += tuple(folder for name in _FRAMEWORKS for folder in getattr(sys.modules.get(name), "__path__", ()))
    others = tuple(f"{folder}/" for folder in (*places, "/proc", "/sys", "/etc", "/usr/lib", "/usr/share", "/dev"))
    modules = [vars(module).get("__file__") for module in list(sys.modules.values()) if inspect.ismodule(module)]
    files = {*_opened, *(file for file in modules if isinstance(file, str) and os.path.isabs(file))}
    wanted = (x for x in files if not x.startswith(others) and not x.endswith(".pyc") and os.path.isfile(x))
    return {file: file_digest(file) for file in sorted(wanted)}


class FrameworkSession(Session):
    """A kept build is only a recipe, so it must not pass off today's model as that of an earlier night."""

    model: FrameworkModel

    def __init__(self, artifact: str) -> None:
        self.recipe = read_json(artifact)
        self.inputs, self.outputs = (
            [Tensor(name, tuple(shape), dtype) for name, shape, dtype in self.recipe[side]]
            for side in ("inputs", "outputs")
        )
        self._last_fed: Arrays = ()
        self._precisions: Counter[str] | None = Counter(self.recipe["precisions"])  # None once it has been cast

    def verify(self) -> None:
        for file, digest in self.recipe["files"].items():
            if not os.path.isfile(file) or (os.path.getsize(file) <= _QUICK_TO_HASH and file_digest(file) != digest):
                raise BenchError(f"{short_path(file)} has changed since this model was built")
        if self.model.checksum() != self.recipe["checksum"]:
            raise BenchError("the model's weights are not those that it was built with; are they drawn without a seed?")

    def runtime_files(self, loaded: list[str]) -> list[str]:
        """The model's own code is the recipe's."""
        return [file for file in loaded if file not in self.recipe["files"]]

    def precisions(self) -> Counter[str]:
        if self._precisions is None and self._last_fed:
            self._precisions = self.model.work(self._last_fed).precisions
        return self._precisions or Counter()


def compiler_cache(artifact: Path) -> Path:
    """The build empties it, so that its compile time is a whole one."""
    return artifact.with_name(f"compiled-{artifact.stem}")
