"""Downloads, data sets, preprocessing and LMDB."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from tpu_bench.registry import Registry
from tpu_bench.tree.checks import Check

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Preprocessor(Protocol):
    """Turns one file into one tensor. Planning imports it, so heavy libraries load inside `convert`."""

    options: Mapping[str, Check[Any]]  # the keys of `input` that it takes
    packages: tuple[str, ...]  # a new version of one of these prepares the data again

    def convert(self, content: bytes, options: Mapping[str, Any]) -> NDArray[Any]: ...


PREPROCESSORS: Registry[Preprocessor] = Registry("preprocessor", {"image": "tpu_bench.data.image"})
