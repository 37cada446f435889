"""One try at a Step on a worker, as the client sees it."""

from __future__ import annotations

import os
import pickle
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import replace

from distributed import KilledWorker

from tpu_bench.engine.admission import Claim
from tpu_bench.engine.attempt import GRACE_SECONDS
from tpu_bench.engine.cluster import worker
from tpu_bench.engine.cluster.link import Link
from tpu_bench.engine.cluster.messages import StepRequest, StepResult, pickled_call
from tpu_bench.engine.cluster.products import Products
from tpu_bench.engine.relay import record_again
from tpu_bench.engine.step import Outcome, Status, Step
from tpu_bench.errors import note
from tpu_bench.system.redaction import secrets_in

_TICK = 0.2
_STOP_TIMEOUT = GRACE_SECONDS + 6  # for a worker to say that it has stopped a step, when we are leaving


class RemoteAttempt:
    def __init__(self, step: Step, claim: Claim, link: Link, products: Products) -> None:
        self.step, self.claim, self.link = step, claim, link
        self.ticket = f"{os.urandom(8).hex()} {step.id}"
        self.was_lost = False
        self.may_be_running = False
        self._products = products
        self._stopped: Outcome | None = None
        self._leave_at = float("inf")

    def stop(self, outcome: Outcome, grace: float = GRACE_SECONDS) -> None:
        if not self._stopped or (self._stopped.again and not outcome.again):
            self._stopped = outcome
            self.link.stop(self.ticket, outcome)
            self._leave_at = float("inf") if outcome.again else time.monotonic() + _STOP_TIMEOUT

    def run(self) -> Outcome:
        if self._stopped:
            return self._stopped
        expected = self._products.expected(self.step)
        self.may_be_running = True
        if (result := self._send(expected)) is None:
            return self._wait_for_lease_end()
        self.may_be_running = False
        self.link.forget(self.ticket)
        self.link.is_leaving |= result.is_last
        for event in result.events:
            record_again(event, self.step.id)
        outcome = replace(result.outcome, worker=self.link.name)
        if outcome.succeeded and (path := self._products.take(self.step, result.made, expected, self.link.seconds)):
            return replace(outcome, status=Status.FAILED, reason=f"{path} is not what the worker wrote")
        return outcome

    def _send(self, expected: Mapping[str, str]) -> StepResult | None:
        step, link = replace(self.step, requires=()), self.link
        secrets = secrets_in("\n".join([step.command_line, *step.env.values()]))
        memory, alone = self.claim.memory, self.claim.alone
        request = StepRequest(link.session, self.ticket, step, memory, alone, sys.executable, expected, secrets)
        is_done = threading.Event()
        try:
            key = f"step-{self.ticket.partition(' ')[0]}"
            task = pickled_call(worker.perform, request)
            future = link.client.submit(pickle.loads, task, key=key, workers=[link.address])
            future.add_done_callback(lambda _: is_done.set())
            while not is_done.wait(_TICK):
                if link.is_over or self._is_leaving:
                    return None
            if future.status == "error" and not isinstance(error := future.exception(link.seconds), KilledWorker):
                return StepResult(Outcome(Status.FAILED, f"the worker failed ({type(error).__name__}: {error})"))
            result: StepResult | None = pickle.loads(future.result(link.seconds))
        except Exception:  # Dask has no one type for a peer that is gone
            return None
        return result

    @property
    def _is_leaving(self) -> bool:
        return time.monotonic() > (self._leave_at if self.link.is_answering else self._leave_at - _STOP_TIMEOUT)

    def _wait_for_lease_end(self) -> Outcome:
        """The worker ends the step one lease after we last heard from it. The second lease is the margin."""
        link = self.link
        link.lapse()
        if not self._is_leaving and link.client.status == "running":  # or it is the scheduler that is gone
            note(f"lost the worker {link.name}; its steps go out again {2 * link.seconds:g} s after its last word")
        while time.monotonic() < link.heard + 2 * link.seconds:
            if self._stopped and not self._stopped.again:
                return self._stopped
            time.sleep(_TICK)
        self.may_be_running, self.was_lost = False, True
        return Outcome(Status.SKIPPED, f"lost its worker {link.name}", again=True, worker=link.name)
