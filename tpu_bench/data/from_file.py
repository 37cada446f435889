"""A preprocessor that is one function in a Python file of the zoo."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpu_bench.data import image
from tpu_bench.errors import InputError, Location
from tpu_bench.system.python_files import PythonName, locating_exceptions
from tpu_bench.system.redaction import shorten
from tpu_bench.tree import checks, sources

if TYPE_CHECKING:
    from tpu_bench.data.database import Feed
    from tpu_bench.data.datasets import Dataset

_OF_THE_LISTING = {name: image.options[name] for name in ("label_column", "label_names", "boxes_in")}


class FilePreprocessor:
    """The function takes a sample's bytes. Its further parameters are the options of `input`."""

    packages: tuple[str, ...] = ()

    def __init__(self, in_file: PythonName, where: Location | None) -> None:
        self._in_file, self._function = in_file, in_file.load(where)
        is_a_function = callable(self._function) and not inspect.isclass(self._function)
        if not (parameters := list(inspect.signature(self._function).parameters.values()) if is_a_function else []):
            raise InputError(f"{in_file.name} must be a function that takes a sample's bytes", where)
        named = [each for each in parameters[1:] if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        self._names = [each.name for each in named]
        self.required = tuple(each.name for each in named if each.default is each.empty)
        if taken := {"source", "preprocess"}.intersection(self._names):
            raise InputError(f"{in_file.name} cannot have a parameter {min(taken)!r}, which is a key of `input`", where)
        own = {name: sources.file_source if name == "tokenizer" else checks.anything for name in self._names}
        self.options: Mapping[str, checks.Check[Any]] = {**own, **_OF_THE_LISTING}

    def open_dataset(self, location: Path, options: Mapping[str, Any]) -> Dataset:
        return image.open_dataset(location, options)

    def convert(self, content: bytes, options: Mapping[str, Any]) -> list[Feed]:
        with locating_exceptions(self._in_file.file, InputError):
            made = self._function(content, **{name: options[name] for name in self._names if name in options})
            is_several = isinstance(made, list) and bool(made) and all(isinstance(each, Mapping) for each in made)
            return list(map(self._feed, made if is_several else [made]))

    def _feed(self, made: Any) -> Feed:
        import numpy as np

        from tpu_bench.data.database import UNNAMED

        named = made if isinstance(made, Mapping) else {UNNAMED: made}
        feed = {str(name): np.array(value) for name, value in named.items()}
        if not feed or isinstance(made, tuple) or any(array.dtype.kind not in "biufcU" for array in feed.values()):
            wanted = "an array, or a dict of arrays by the model's inputs"
            raise InputError(f"{self._in_file.name} must return {wanted}, not {shorten(repr(made), 60)}")
        return feed
