"""One fresh process with a model loaded, which runs rounds whenever the step asks."""

from __future__ import annotations

import gc
import os
import signal
import socket
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from tpu_bench.engine.causes import exit_text
from tpu_bench.errors import BenchError
from tpu_bench.results.record import SHARE, Metric, Record, shape_text
from tpu_bench.system import machine
from tpu_bench.system.files import MIB

_BRIEF_ROUND = 10.0  # ms; after a pause, so brief a round would show that the caches are cold
_WARM_UP_LIMIT = 3.0  # seconds
_STEADY = 0.97  # warm-up ends when a window takes at least this share of the last one's time


class Turn(NamedTuple):
    """A turn ends after `seconds` or after `rounds`, whichever comes first."""

    seconds: float
    rounds: int


_WINDOW = Turn(0.1, 200)  # of the warm-up
_METERED = Turn(1.0, sys.maxsize)


class Worker:
    """A handle on a timing process. The process is paused between turns, since a runtime's idle threads spin."""

    def __init__(
        self,
        record: Record,
        session: Mapping[str, Any],
        facts: Path | None,
        env: Mapping[str, str] = {},
        is_checked: bool = True,
    ) -> None:
        """`is_checked` is for the build that the row is about: its outputs are checked, and its power is metered."""
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-m", __name__, str(theirs.fileno())]
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()], env={**os.environ, **env})
        self._connection = Connection(ours.detach())
        self._ask((record, session, facts, is_checked))
        self._process.send_signal(signal.SIGSTOP)

    def take(self, turn: Turn) -> list[float]:
        """Return each round's milliseconds."""
        rounds: list[float] = self._ask(tuple(turn))
        self._process.send_signal(signal.SIGSTOP)
        return rounds

    def finish(self) -> Record:
        """Return the record, with what only this process knows."""
        record: Record = self._ask(None)
        self._connection.close()
        self._process.wait()
        return record

    def _ask(self, question: object) -> Any:
        self._process.send_signal(signal.SIGCONT)
        try:
            self._connection.send(question)
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            code = self._process.wait()
            message = f"a timing process ended: {exit_text(code)}"
            raise (MemoryError if code == -signal.SIGKILL else BenchError)(message) from None
        if isinstance(answer, str):
            raise BenchError(answer)
        return answer


def _serve(connection: Connection) -> None:
    from tpu_bench.models.feed import Feed, check_outputs, load_feed
    from tpu_bench.models.session import open_session, with_provenance

    record, session, facts, is_checked = connection.recv()
    model, feed = open_session(session), load_feed(facts) if facts else Feed()
    infer = model.bind(feed.arrays)
    gc.disable()
    usual, is_warm = _warm_up(infer)
    wall = cpu = 0.0
    connection.send(None)
    while turn := connection.recv():
        wall, cpu = wall - time.perf_counter(), cpu - time.process_time()
        if usual < _BRIEF_ROUND:
            infer()
        rounds = _repeat(infer, Turn(*turn))
        wall, cpu = wall + time.perf_counter(), cpu + time.process_time()
        connection.send(rounds)
    # Turns are briefer than a power counter's tick, and the pauses between them are no work of this model.
    with model.metering() as device_metrics:
        if model.is_metered and is_checked:
            _repeat(infer, _METERED)
    peak_memory = machine.own_peak_memory()
    metrics = {"cpu_usage": Metric(cpu / wall, SHARE), "peak_memory": Metric(peak_memory and peak_memory / MIB, "MiB")}
    # Only now, so that it also shows a model that goes wrong as it runs, and its copies do not count as memory.
    notes = check_outputs(model, feed) if is_checked else []
    connection.send(
        replace(
            with_provenance(record, model).noting(*feed.notes, *notes),
            shape=shape_text(array.shape for array in feed.arrays),
            fed=feed.text,
            metrics={**record.metrics, **metrics, **device_metrics},
            details={**record.details, "version": next(iter(model.tools.values()))},
            disturbances=() if is_warm else ("it was still speeding up when the warm-up ended",),
        )
    )


def _warm_up(infer: Callable[[], object]) -> tuple[float, bool]:
    """Return a round's milliseconds at the end, and whether those had become steady."""
    infer()
    deadline = time.monotonic() + _WARM_UP_LIMIT
    earlier = statistics.median(_repeat(infer, _WINDOW))
    while (latest := statistics.median(_repeat(infer, _WINDOW))) < _STEADY * earlier:
        if time.monotonic() > deadline:
            return latest, False
        earlier = latest
    return latest, True


def _repeat(infer: Callable[[], object], turn: Turn) -> list[float]:
    samples: list[float] = []
    clock = time.perf_counter_ns
    started = ended = clock()
    while len(samples) < turn.rounds and ended - started < turn.seconds * 1e9:
        began = clock()
        infer()
        ended = clock()
        samples.append((ended - began) / 1e6)
    return samples


if __name__ == "__main__":
    step = Connection(int(sys.argv[1]))
    try:
        _serve(step)
    except EOFError:  # the step has ended
        pass
    except Exception as error:
        if not isinstance(error, BenchError):
            traceback.print_exc()
        with suppress(OSError):
            step.send(str(error) if isinstance(error, BenchError) else f"{type(error).__name__}: {error}")
