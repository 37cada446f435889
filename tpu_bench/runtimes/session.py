"""A loaded model, the same on every backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tpu_bench.runtimes.profile import Profiler

Arrays = Sequence[NDArray[Any]]
OPEN = -1  # the size of a dynamic axis


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float = 1.0  # of a quantised tensor: real = (stored - zero_point) * scale
    zero_point: int = 0
    batch_axis: int | None = 0  # this and `given` are known only in a case's facts, and not to a Session
    given: Any = None  # its entry in `input_values`

    @property
    def is_quantised(self) -> bool:
        return (self.scale, self.zero_point) != (1, 0)


class Reading(NamedTuple):
    value: float | None
    unit: str


class Session(ABC):
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    tools: Mapping[str, str]  # the runtime's name and version first
    board: str | None = None  # its address, if it is reached over ssh
    notes: Sequence[str] = ()  # for each row that it measures
    commit: str = ""  # that the runtime was built from
    programs: Sequence[str] = ()  # that the runtime starts, such as a compiler
    inferences_in_bind: int = 0
    compile_seconds: float | None = None  # known after an inference, if it compiles the model itself
    is_as_given = False  # the user's model has the row's precision already, so the runtime may compute in another

    def verify(self) -> None:  # noqa: B027
        """Raise if what has been loaded is not what was built. This is no part of the time to load."""

    def runtime_files(self, loaded: list[str]) -> list[str]:
        """Return those of the files that its process has loaded which are the runtime's."""
        return loaded

    @abstractmethod
    def infer(self, arrays: Arrays) -> Arrays:
        """Run one batch. Nothing is quantised for the caller."""

    def bind(self, arrays: Arrays) -> Callable[[], object]:
        """Put a batch where the model reads it, and return what runs one round to its end."""
        return partial(self.infer, arrays)

    def precisions(self) -> Counter[str]:
        """After an inference: how many convolutions and matrix products ran in each, if the runtime tells."""
        return Counter()

    def profile(self, arrays: Arrays, folder: str) -> Profiler | None:
        """Return what times each kernel on a batch, if the runtime can. It may write in `folder`.

        The Session serves nothing else afterwards.
        """
        return None

    @contextmanager
    def metering(self) -> Iterator[dict[str, Any]]:
        """Yield a map that afterwards holds what the device drew and held during the block, as Metrics or Readings."""
        yield {}

    @property
    def is_metered(self) -> bool:
        return type(self).metering is not Session.metering
