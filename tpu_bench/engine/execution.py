"""Runs steps to the end, or until a signal says to stop."""

from __future__ import annotations

import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tpu_bench.engine.admission import Limits
from tpu_bench.engine.cache import Cache
from tpu_bench.engine.forecast import consumed_but_needed, forecast
from tpu_bench.engine.scheduler import Scheduler
from tpu_bench.engine.step import Outcome, Step
from tpu_bench.engine.watchdog import Watchdog

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Execution:
    outcomes: dict[str, Outcome]
    signal: int | None  # the one that cut it short


def execute(
    steps: Sequence[Step],
    cache: Cache,
    limits: Limits,
    lock: int,
    on_start: Callable[[Step], None],
    on_outcome: Callable[[Step, Outcome], None],
    force: bool = False,
    exit_on_error: bool = False,
) -> Execution:
    received: list[int] = []

    def on_signal(number: int, _: object) -> None:
        received.append(number)
        scheduler.stop(f"interrupted by {signal.Signals(number).name}")

    def notice(step: Step, outcome: Outcome) -> None:
        on_outcome(step, outcome)
        if exit_on_error and outcome.failed:
            scheduler.stop("stopped by --exit-on-error")

    forced = {step.id for step in steps} if force else set()
    if not force and cache.has_consumed_files():
        forced = consumed_but_needed(steps, cache, forecast(steps, cache))
    watchdog = Watchdog(lock)
    scheduler = Scheduler(steps, cache, limits, watchdog, forced, on_start, notice)
    # `nohup` ignores SIGHUP for us, and that must hold.
    numbers = [n for n in _STOP_SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        outcomes = scheduler.run()
    finally:
        watchdog.close()
        for number, handler in earlier.items():
            signal.signal(number, handler)
    return Execution(outcomes, received[0] if received else None)
