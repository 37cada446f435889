"""What is wrong at a bisection's bad end, and whether another candidate's verdict shows the same."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import msgspec

from tpu_bench.results.outcomes import REGRESSION, Change, StepResult
from tpu_bench.verdict.judgements import CHANGE, FAILED, GATE, PASSED, STEP, Judgement, Verdict

GOOD, BAD, SKIPPED = "good", "bad", "skipped"


class Symptom(msgspec.Struct):
    stage: str
    kind: str  # STEP, GATE or CHANGE
    subject: str
    text: str
    change: float | None = None
    is_timing: bool = False
    signature: list[str] = []  # of a crash

    @property
    def rank(self) -> tuple[int, float]:
        """A crash first, then accuracy, which has no noise. A slowdown is surer in alternation than against a gate."""
        order = 0 if self.kind == STEP else 1 if self.stage == "precision" else 2 if self.kind == CHANGE else 3
        return order, -abs(self.change or 0)

    @property
    def halfway(self) -> float | None:
        """The threshold that tells the good end from the bad one best."""
        if not self.change:
            return None
        return math.sqrt(1 + self.change) - 1 if self.is_timing else abs(self.change) / 2

    def outcome_of(self, verdict: Verdict) -> tuple[str, str]:
        """Also return the reason."""
        own = [each for each in verdict.judgements if (each.kind, each.subject) == (self.kind, self.subject)]
        if found := next(filter(_is_a_symptom, own), None):
            is_the_same = _signature(found) == self.signature
            return (BAD, found.reason) if is_the_same else (SKIPPED, f"it fails in another way: {found.reason}")
        crash = next((each for each in verdict.judgements if each.kind == STEP), None)
        if own and all(each.outcome == PASSED for each in own):
            change = own[0].detail.change if isinstance(own[0].detail, Change) else None
            return GOOD, own[0].reason if change is None else f"{change:+.1%}"
        if crash:
            return SKIPPED, f"{crash.subject}: {crash.reason}"
        return (GOOD, "it works") if self.kind == STEP else (SKIPPED, own[0].reason if own else verdict.summary)


def symptoms(stage: str, good: Verdict, bad: Verdict) -> Iterator[Symptom]:
    """Yield what fails at the bad end and is sound at the good one."""
    failing = {(each.kind, each.subject) for each in good.judgements if each.outcome == FAILED}
    unsound = {case for each in good.judgements if each.kind == STEP for case in each.cases}
    for each in filter(_is_a_symptom, bad.judgements):
        if (each.kind, each.subject) not in failing and unsound.isdisjoint(each.cases):
            detail = each.detail if isinstance(each.detail, Change) else None
            is_timing = bool(detail and detail.metric in ("p50", "time"))
            change = detail.change if detail else None
            yield Symptom(stage, each.kind, each.subject, each.reason, change, is_timing, _signature(each))


def _signature(each: Judgement) -> list[str]:
    """Return how a step ended, and the type of its last exception. The rest of a message varies between releases."""
    if not isinstance(each.detail, StepResult):
        return []
    exceptions = re.findall(r"\b[A-Z]\w*(?:Error|Exception)\b", "\n".join([*each.detail.log, each.reason]))
    return [each.detail.status, *re.findall(r"SIG[A-Z]+|exit code \d+", each.reason)[:1], *exceptions[-1:]]


def _is_a_symptom(each: Judgement) -> bool:
    """A gate also misses when a crash has left it no value."""
    if isinstance(each.detail, Change):
        return each.detail.verdict == REGRESSION
    return each.kind == STEP or (
        each.kind == GATE and each.outcome == FAILED and getattr(each.detail, "value", None) is not None
    )
