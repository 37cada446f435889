"""Gives each ready step to a worker that has what it needs, and room for it."""

from __future__ import annotations

import bisect
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tpu_bench.engine.admission import Claim
from tpu_bench.engine.cache import Cache
from tpu_bench.engine.cluster.attempt import RemoteAttempt
from tpu_bench.engine.cluster.link import Link, renewal_interval
from tpu_bench.engine.cluster.matching import Matching
from tpu_bench.engine.cluster.messages import devices_for
from tpu_bench.engine.cluster.products import Products
from tpu_bench.engine.cluster.roster import Roster
from tpu_bench.engine.lock import REMOTE_STEPS
from tpu_bench.engine.site import warn_if_too_big
from tpu_bench.engine.step import Outcome, Status, Step

_MAX_WORKER_LOSSES = 3  # then the step itself is assumed to crash its workers
_SCHEDULER_LOST = Outcome(Status.SKIPPED, "the scheduler was lost")


class _Kind(NamedTuple):
    """Steps of one kind wait in one queue."""

    eligible: tuple[Link, ...]
    needs_a_core: bool


_STRANDED = _Kind((), True)


class ClusterSite:
    def __init__(
        self, roster: Roster, matching: Matching, cache: Cache, outdir: Path, measured_on: dict[str, str]
    ) -> None:
        """`measured_on` holds the worker of each earlier timing, whose further samples must come from there too."""
        self._roster, self._matching, self._products = roster, matching, Products(cache)
        self._pinned, self.measured_on = dict(measured_on), dict(measured_on)
        self._queues: dict[_Kind, list[Claim]] = {}
        self._waiting: dict[str, Step] = {}
        self._attempts: dict[str, RemoteAttempt] = {}
        self._stranded: dict[str, float] = {}  # since when no worker could take it
        self._losses: Counter[str] = Counter()
        self._has_strays = False
        self.was_cut_off = False
        self._mark = outdir / REMOTE_STEPS
        self._mark.write_text(f"{2 * roster.seconds}\n")
        self._next_beat = 0.0

    def close(self) -> None:
        if self._has_strays or any(attempt.may_be_running for attempt in self._attempts.values()):
            self._mark.touch()
        else:
            self._mark.unlink(missing_ok=True)

    def add(self, step: Step, claim: Claim) -> None:
        eligible = () if self._losses[step.id] >= _MAX_WORKER_LOSSES else self._eligible(step, claim)
        self._waiting[step.id] = step
        kind = _Kind(eligible, needs_a_core=bool(claim.cores or not eligible))
        bisect.insort(self._queues.setdefault(kind, []), claim)

    def next(self) -> RemoteAttempt | None:
        for kind, queue in sorted((each for each in self._queues.items() if each[1]), key=lambda each: each[1][0]):
            with_room = (link for link in kind.eligible if link.admission.free_cores > 0 or not kind.needs_a_core)
            for link in sorted((link for link in with_room if link.takes_steps), key=_load):
                if claim := link.admission.next({}, queue, partial(self._devices, link)):
                    step = self._waiting.pop(claim.key)
                    self._stranded.pop(step.id, None)
                    self._attempts[step.id] = RemoteAttempt(step, claim, link, self._products)
                    return self._attempts[step.id]
        return None

    def release(self, key: str) -> None:
        attempt = self._attempts.pop(key)
        attempt.link.admission.release(key)
        self._has_strays |= attempt.may_be_running
        self._losses[key] += attempt.was_lost
        if not attempt.step.cacheable:
            self.measured_on[key] = attempt.link.name

    def cancel_waiting(self) -> list[Step]:
        steps, self._waiting, self._queues = list(self._waiting.values()), {}, {}
        return steps

    def tend(self) -> Iterator[tuple[Step, Outcome]]:
        if self._roster.is_lost:
            self.was_cut_off = True
            for attempt in self._attempts.values():
                attempt.stop(_SCHEDULER_LOST)
            yield from ((step, _SCHEDULER_LOST) for step in self.cancel_waiting())
        if self._matching.refresh():
            queues, self._queues = self._queues, {}
            for claim in sorted(claim for queue in queues.values() for claim in queue):
                self.add(self._waiting[claim.key], claim)
        if time.monotonic() > self._next_beat:
            self._next_beat = time.monotonic() + renewal_interval(self._roster.seconds)
            self._mark.touch()
            self._reassign_blocked_steps()
            yield from self._fail_steps_without_worker()

    def _devices(self, link: Link, claim: Claim) -> tuple[str, ...]:
        return devices_for(self._waiting[claim.key], link.welcome.devices)

    def _eligible(self, step: Step, claim: Claim) -> tuple[Link, ...]:
        links = [link for link in self._matching.eligible(step) if self._pinned.get(step.id, link.name) == link.name]
        most = max((link.welcome.limits.memory for link in links), default=claim.memory)
        warn_if_too_big(step, claim, most)
        return tuple(link for link in links if link.welcome.limits.memory >= min(most, claim.memory))

    def _reassign_blocked_steps(self) -> None:
        """A step that waits behind another client's goes to a worker that has become idle."""
        idle = {link for link in self._roster.links() if not _load(link)}
        for attempt in self._attempts.values():
            if not attempt.link.status.others or attempt.ticket not in attempt.link.status.waiting:
                continue
            if other := next((link for link in self._eligible(attempt.step, attempt.claim) if link in idle), None):
                idle.remove(other)
                attempt.stop(Outcome(Status.SKIPPED, f"waited for another client on {attempt.link.name}", again=True))

    def _fail_steps_without_worker(self) -> Iterator[tuple[Step, Outcome]]:
        """Fail steps that no worker could take for one lease. The wait restarts while a lost worker may return."""
        now, staying, failed = time.monotonic(), [], []
        may_return = any(attempt.link.is_over or not attempt.link.is_answering for attempt in self._attempts.values())
        for claim in self._queues.get(_STRANDED, ()):
            step, since = self._waiting[claim.key], self._stranded.setdefault(claim.key, now)
            if self._losses[step.id] >= _MAX_WORKER_LOSSES:
                failed.append((step, f"its worker was lost {_MAX_WORKER_LOSSES} times while it ran"))
            elif may_return or not self._roster.is_answering:
                del self._stranded[step.id]
                staying.append(claim)
            elif now > since + self._roster.seconds:
                unmet = self._matching.unmet_needs_text(step)
                failed.append((step, f"{unmet}, after a wait of {self._roster.seconds:g} s"))
            else:
                staying.append(claim)
        self._queues[_STRANDED] = staying
        for step, reason in failed:
            del self._waiting[step.id]
            yield step, Outcome(Status.FAILED, reason)


def _load(link: Link) -> float:
    return (len(link.admission.running) + link.status.others) / link.welcome.limits.cores
