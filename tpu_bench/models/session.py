"""A loaded model, the same on every backend. Only steps import this."""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tpu_bench.errors import BenchError
from tpu_bench.models.input_values import given_array
from tpu_bench.results.record import Metric, Record
from tpu_bench.system import machine
from tpu_bench.system.files import read_json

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


class Session(ABC):
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    tools: Mapping[str, str]  # the runtime's name and version first
    board: str | None = None  # its address, if it is reached over ssh
    notes: Sequence[str] = ()  # for each row that it measures

    @abstractmethod
    def infer(self, arrays: Arrays) -> Arrays:
        """Run one batch. Nothing is quantised for the caller."""

    def bind(self, arrays: Arrays) -> Callable[[], object]:
        """Put a batch where the model reads it, and return what runs one round to its end."""
        return partial(self.infer, arrays)

    def precisions(self) -> Counter[str]:
        """After an inference: how many convolutions and matrix products ran in each, if the runtime tells."""
        return Counter()

    @contextmanager
    def metering(self) -> Iterator[dict[str, Metric]]:
        """Yield a map that afterwards holds what the device drew and held during the block."""
        yield {}

    @property
    def is_metered(self) -> bool:
        return type(self).metering is not Session.metering


def open_session(description: Mapping[str, Any]) -> Session:
    arguments = dict(description)
    session: Session = pkgutil.resolve_name(arguments.pop("open"))(**arguments)
    return session


def ran_as(session: Session, prec: str) -> str:
    """Return the precisions that ran. A lower one may leave some layers in FP32, but not all of them."""
    ran = session.precisions()
    text = " + ".join(f"{count} {each}" if len(ran) > 1 else each for each, count in ran.most_common())
    if ran and (prec not in ran or (prec == "FP32" and not ran.keys().isdisjoint({"FP16", "BF16", "INT8"}))):
        raise BenchError(f"{prec} was asked for, but the runtime ran the model in {text}")
    return text


def with_provenance(record: Record, session: Session) -> Record:
    """Return the record with what measured it, and how."""
    tools = {name: str(each) for name, each in session.tools.items()}
    record = record.noting(*session.notes)
    return replace(record, ran_as=ran_as(session, record.prec), machine=machine.describe(session.board), tools=tools)


def inputs_in(facts: str | Path) -> list[Tensor]:
    """Return a portable case's inputs at the sizes of its `shapes`, also where an axis is dynamic."""
    graph = read_json(facts)
    return [
        Tensor(name, tuple(shape), dtype, batch_axis=axis, given=graph["values"].get(name))
        for (name, shape, dtype), axis in zip(graph["inputs"], graph["batch_axes"], strict=True)
    ]


def example_inputs(inputs: Sequence[Tensor], seed: int = 0) -> list[NDArray[Any]]:
    """Return the case's values, else seeded noise. Integers are often indexes or masks, for which 1 is the safest."""
    random = np.random.default_rng(seed)

    def made_up(tensor: Tensor) -> NDArray[Any]:
        if tensor.given is not None:
            return given_array(tensor.given, tensor.shape, tensor.dtype, random)
        if np.issubdtype(tensor.dtype, np.floating):
            return np.asarray(random.standard_normal(tensor.shape), tensor.dtype)
        return np.full(tensor.shape, "text" if tensor.dtype == "object" else 1, tensor.dtype)

    return list(map(made_up, inputs))
