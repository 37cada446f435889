"""What a Session tells of where its time goes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple


class Kernel(NamedTuple):
    """One node of the graph that the runtime runs."""

    name: str
    op: str
    milliseconds: Sequence[float]  # in one round, for each turn
    precision: str = ""
    device: str = ""
    origins: Sequence[str] = ()  # the model's nodes that it was made from, if the runtime tells
    after: Sequence[str] = ()  # the kernels whose outputs it reads


class Profile(NamedTuple):
    kernels: Sequence[Kernel]  # in the order in which they run
    graph: str = ""  # an ONNX file with the kernels as its nodes


class Profiler(ABC):
    @abstractmethod
    def take(self, rounds: int) -> None:
        """Run one turn."""

    @abstractmethod
    def finish(self) -> Profile: ...
