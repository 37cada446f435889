"""What a client and a worker say to each other."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tpu_bench.engine.admission import Limits
from tpu_bench.engine.step import Outcome, Step

Event = dict[str, Any]


class WorkerInfo(NamedTuple):
    name: str
    limits: Limits
    devices: tuple[str, ...]
    hardware: str
    clock: float


class WorkerStatus(NamedTuple):
    clock: float  # the worker's own. A lease runs from the last one that the client has seen
    events: Mapping[str, Sequence[Event]]  # by ticket
    waiting: Sequence[str]  # the tickets that have not been admitted
    others: int  # other clients' steps


@dataclass(frozen=True)
class StepRequest:
    session: str
    ticket: str
    step: Step
    memory: int
    alone: bool
    python: str  # the client's, as the step names it
    expected: Mapping[str, str]  # the digests of the files that earlier steps made for it
    secrets: Sequence[str]


class StepResult(NamedTuple):
    outcome: Outcome
    made: Mapping[str, tuple[str, str]] = {}  # each output's fingerprint
    events: Sequence[Event] = ()
    is_last: bool = False  # the worker is leaving


class _Call(NamedTuple):
    function: Callable[..., object]
    arguments: tuple[object, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def pickled_call(function: Callable[..., object], *arguments: object) -> bytes:
    """`pickle.loads` of this makes the call. A scheduler unpickles its tasks, and need not have tpu-bench."""
    return pickle.dumps(_Call(function, arguments))


def devices_for(step: Step, of_the_worker: tuple[str, ...]) -> tuple[str, ...]:
    """Each worker has device numbers of its own."""
    return of_the_worker if step.devices and step.devices[0].isdigit() else step.devices
