"""Runs steps to the end, or until it is told to stop."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tpu_bench.engine.admission import Limits
from tpu_bench.engine.attempt import Attempt
from tpu_bench.engine.cache import Cache
from tpu_bench.engine.forecast import consumed_but_needed, forecast
from tpu_bench.engine.scheduler import Scheduler
from tpu_bench.engine.site import LocalSite, Site
from tpu_bench.engine.step import Outcome, Step
from tpu_bench.engine.watchdog import Watchdog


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
    force: bool,
    why_stop: Callable[[], str],
) -> dict[str, Outcome]:
    """`why_stop` is asked often. Once it gives a reason, the running steps end and no more start."""
    forced = {step.id for step in steps} if force else set()
    if not force and cache.has_consumed_files():
        forced = consumed_but_needed(steps, cache, forecast(steps, cache))
    return Scheduler(steps, cache, site, forced, on_start, on_outcome, why_stop).run()
