"""How a step ended, how a gate went, and how a metric changed. Plain data: `verdict/` says what each means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from tpu_bench.results.record import OK, SKIPPED, Record

GATE_PASSED, MISSED, NOT_JUDGED = "passed", "missed", "not judged"
NO_ROW = "no row"  # the row of a gate that matches none
REGRESSION, VANISHED, INCONCLUSIVE, NOT_COMPARABLE = "regression", "vanished", "inconclusive", "not comparable"
IMPROVEMENT, NEW, SAME = "improvement", "new", "same"
CHANGE_KINDS = (REGRESSION, VANISHED, INCONCLUSIVE, NOT_COMPARABLE, IMPROVEMENT, NEW, SAME)  # the worst first


class StepResult(msgspec.Struct, omit_defaults=True):
    """One line of a run's `records.jsonl`. A step that an interruption stopped has none."""

    step: str
    status: Literal["ok", "cached", "failed", "timeout", "out of memory", "skipped"]  # skipped: after a failure
    reason: str = ""
    bad_input: bool = False
    worker: str = ""
    log_file: str = ""  # from the outdir
    log: list[str] = []  # its last lines, if it failed
    records: list[Record] = []

    @property
    def succeeded(self) -> bool:
        return self.status in (OK, "cached")

    @property
    def failed(self) -> bool:
        return not self.succeeded and self.status != SKIPPED


@dataclass(frozen=True)
class GateResult:
    row: str
    metric: str
    outcome: str
    value: float | None = None
    bound: float | None = None
    margin: float | None = None  # what is left to the bound; below 0 it is what is lacking
    text: str = ""  # all of this in words
    where: str = ""

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class Change:
    row: str
    verdict: str  # one of CHANGE_KINDS
    table: str
    metric: str = ""
    unit: str = ""
    old: float | int | bool | None = None
    new: float | int | bool | None = None
    change: float | None = None  # a share of the old value
    interval: Sequence[float] = ()  # of the change, at 95%
    basis: str = ""  # what decided
    note: str = ""
    lost: Sequence[str] = ()  # the samples that were right, and are wrong now
    gained: Sequence[str] = ()
    fails: bool = False

    def __post_init__(self) -> None:
        if self.verdict not in CHANGE_KINDS:
            raise ValueError(f"{self.verdict!r} is no verdict")
