"""Lets loaded processes take turns until they have run enough rounds."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tpu_bench.runtimes.rounds import Turn

# Of one process. Five of them give the hundred rounds that a p99 takes; a slow model stops early, and a tiny one too.
WANTED_ROUNDS, WANTED_SECONDS = 20, 0.4
MIN_ROUNDS, MAX_SECONDS = 3, 2.0
MAX_ROUNDS = 2000
# A busy machine's speed changes within tens of milliseconds, so two sides take the briefest turns.
_TURN, _TURN_OF_A_SIDE = Turn(0.04, 200), Turn(0.01, 50)
_ALIKE = 3  # sides whose turns differ by less than this factor take the same number of rounds
_YARDSTICK_TURN, _TURNS_PER_YARDSTICK = Turn(1, 3), 8
# On such a machine, more turns cost far less than another pair of processes.
_WANTED_ERROR, _MAX_PAIR_SECONDS = 0.01, 1.8


class Runner(Protocol):
    def take(self, turn: Turn) -> list[float]:
        """Return each round's milliseconds."""


class Timed(NamedTuple):
    ours: list[float]  # each round's milliseconds
    yardstick: list[float]  # the median of its rounds, if there is one
    theirs: Sequence[float] = ()
    ratio: float = 1  # ours over theirs
    error: float = 0  # the standard error of its logarithm


def alone(ours: Runner, yardstick: Runner | None, time_rounds: int | None = None) -> Timed:
    rounds: list[float] = []
    speeds: list[float] = []
    while not _has_enough(rounds, time_rounds):
        rounds += ours.take(_cut(_TURN, rounds, time_rounds))
        speeds += yardstick.take(_YARDSTICK_TURN) if yardstick else []
    return Timed(rounds, _median(speeds))


def in_alternation(
    ours: Runner, theirs: Runner, yardstick: Runner | None, time_rounds: int | None = None, we_begin: bool = True
) -> Timed:
    """No side takes two turns in a row, since its second would find the caches warm."""
    rounds: tuple[list[float], list[float]] = [], []
    speeds: list[float] = []
    logs: list[float] = []  # of each turn's median
    while not (logs and _pair_has_enough(logs, *rounds, time_rounds)):
        turns = [_cut(each, rounds[0], time_rounds) for each in _next_turns(rounds)]
        if yardstick and len(logs) % (2 * _TURNS_PER_YARDSTICK) == 0:
            speeds += yardstick.take(_YARDSTICK_TURN)
        for side in (0, 1) if we_begin else (1, 0):
            rounds[side].extend(taken := (ours, theirs)[side].take(turns[side]))
            logs.append(math.log(statistics.median(taken)))
    difference = statistics.median(_differences(logs))
    return Timed(rounds[0], _median(speeds), rounds[1], math.exp(difference if we_begin else -difference), _error(logs))


def _next_turns(rounds: Sequence[Sequence[float]]) -> list[Turn]:
    """Turns are counted in rounds, so that the ratio weighs each round as a median does, and not by its length."""
    if not all(rounds):
        return [_TURN_OF_A_SIDE] * 2
    seconds, most = _TURN_OF_A_SIDE
    counts = [min(most, math.ceil(seconds * 1000 / statistics.median(each))) for each in rounds]
    return [Turn(MAX_SECONDS, min(counts) if max(counts) <= _ALIKE * min(counts) else count) for count in counts]


def _differences(logs: Sequence[float]) -> list[float]:
    """Return the first side's turns less the second's, for each two that are neighbours."""
    return [(logs[i] - logs[i + 1]) * (-1) ** i for i in range(len(logs) - 1)]


def _error(logs: Sequence[float]) -> float:
    """A median of n values has a standard error of sqrt(n)/2 ranks. Only every other difference is independent."""
    ranked = sorted(_differences(logs))
    low = max(0, round(len(ranked) / 2 - math.sqrt(len(ranked) / 2)) - 1)
    return (ranked[-1 - low] - ranked[low]) / 2


def _pair_has_enough(
    logs: Sequence[float], ours: Sequence[float], theirs: Sequence[float], time_rounds: int | None
) -> bool:
    """This looks at the spread and never at the ratio itself, so it does not bias that."""
    if time_rounds:
        return len(ours) >= time_rounds
    is_long = (sum(ours) + sum(theirs)) / 1000 >= _MAX_PAIR_SECONDS or len(ours) >= MAX_ROUNDS
    is_theirs_slow = len(logs) >= 2 * MIN_ROUNDS and sum(theirs) / 1000 >= MAX_SECONDS
    return (_has_enough(ours, None) or is_theirs_slow) and (is_long or _error(logs) <= _WANTED_ERROR)


def _has_enough(rounds: Sequence[float], time_rounds: int | None) -> bool:
    count, seconds = len(rounds), sum(rounds) / 1000
    if time_rounds:
        return count >= time_rounds
    return (
        (count >= WANTED_ROUNDS and seconds >= WANTED_SECONDS)
        or (count >= MIN_ROUNDS and seconds >= MAX_SECONDS)
        or count >= MAX_ROUNDS
    )


def _cut(turn: Turn, rounds: Sequence[float], time_rounds: int | None) -> Turn:
    return turn._replace(rounds=min(turn.rounds, time_rounds - len(rounds))) if time_rounds else turn


def _median(speeds: list[float]) -> list[float]:
    return [statistics.median(speeds)] if speeds else []
