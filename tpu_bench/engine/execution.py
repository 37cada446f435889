"""Runs steps to the end, or until a signal says to stop."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tpu_bench.engine.admission import Limits
from tpu_bench.engine.attempt import Attempt
from tpu_bench.engine.cache import Cache
from tpu_bench.engine.forecast import consumed_but_needed, forecast
from tpu_bench.engine.scheduler import Scheduler
from tpu_bench.engine.site import LocalSite, Site
from tpu_bench.engine.step import Outcome, Step
from tpu_bench.engine.watchdog import Watchdog


@dataclass(frozen=True)
class Execution:
    outcomes: dict[str, Outcome]
    signal: int | None  # the one that cut it short


def stop_signals() -> list[signal.Signals]:
    """`nohup` ignores SIGHUP for us, and that must hold."""
    is_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if is_nohup else [signal.SIGHUP])]


@contextmanager
def this_machine(limits: Limits, lock: int | None = None) -> Iterator[Site]:
    watchdog = Watchdog(lock)
    try:
        yield LocalSite(limits, lambda step, claim: Attempt(step, claim, watchdog))
    finally:
        watchdog.close()


def execute(
    steps: Sequence[Step],
    cache: Cache,
    site: Site,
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
    scheduler = Scheduler(steps, cache, site, forced, on_start, notice)
    earlier = {number: signal.signal(number, on_signal) for number in stop_signals()}
    try:
        outcomes = scheduler.run()
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    return Execution(outcomes, received[0] if received else None)
