"""The timed loop."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

_WARM_UP_LIMIT = 3.0  # seconds
_STEADY = 0.97  # warm-up ends when a window takes at least this share of the last one's time


class Turn(NamedTuple):
    """A turn ends after `seconds` or after `rounds`, whichever comes first."""

    seconds: float
    rounds: int


_WINDOW = Turn(0.1, 200)  # of the warm-up


def warm_up(infer: Callable[[], object]) -> tuple[float, bool]:
    """Return a round's milliseconds at the end, and whether those had become steady."""
    deadline = time.monotonic() + _WARM_UP_LIMIT
    earlier = statistics.median(repeat(infer, _WINDOW))
    while (latest := statistics.median(repeat(infer, _WINDOW))) < _STEADY * earlier:
        if time.monotonic() > deadline:
            return latest, False
        earlier = latest
    return latest, True


def repeat(infer: Callable[[], object], turn: Turn) -> list[float]:
    """Return each round's milliseconds."""
    samples: list[float] = []
    clock = time.perf_counter_ns
    started = ended = clock()
    while len(samples) < turn.rounds and ended - started < turn.seconds * 1e9:
        began = clock()
        infer()
        ended = clock()
        samples.append((ended - began) / 1e6)
    return samples
