"""All that a report says, before it is given a format. A report plugin gets this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tpu_bench.errors import counted
from tpu_bench.report.tables import with_broken_rows
from tpu_bench.results.group_results import GroupResults
from tpu_bench.results.history import History
from tpu_bench.results.outcomes import MISSED, SAME, Change, GateResult, StepResult
from tpu_bench.results.record import OK, Record
from tpu_bench.results.run import DamagedRun, Run, Span
from tpu_bench.verdict.judgements import CHANGE, FAILED, GATE, Comparison, Judgement, Verdict


class Failure(NamedTuple):
    step: str
    reason: str
    log: Sequence[str]  # its last lines


class Reported(NamedTuple):
    label: str
    records: Sequence[Record]
    runs: Sequence[Run]
    missing: Mapping[str, str]  # what is wrong with a shard, by its name


@dataclass(frozen=True)
class Findings:
    label: str
    groups: Sequence[GroupResults]
    judged: Verdict
    history: History

    @property
    def verdict(self) -> str:
        return self.judged.word

    @property
    def exit_code(self) -> int:
        return self.judged.exit_code

    @property
    def summary(self) -> str:
        found = self.judged.summary or "nothing is wrong"
        results = counted(sum(record.status == OK for record in self.judged.records), "result")
        against = f"against {self.comparison.old}" if self.comparison else "with no earlier run to compare with"
        return f"{found[0].upper()}{found[1:]}. {results} of {self.label}, {against}."

    @cached_property
    def side(self) -> Reported:
        runs = [run for group in self.groups for run in group.runs]
        missing = {shard: why for group in self.groups for shard, why in group.missing_shards.items()}
        return Reported(self.label, with_broken_rows(self.groups, self.judged.records), runs, missing)

    @property
    def comparison(self) -> Comparison | None:
        return self.judged.comparison

    @property
    def changes(self) -> Sequence[Change]:
        return self.comparison.changes if self.comparison else ()

    @property
    def notable_changes(self) -> list[Change]:
        return [change for change in self.changes if change.verdict != SAME or change.lost or change.gained]

    @property
    def gates(self) -> list[GateResult]:
        return self.judged.gates

    @property
    def missed_gates(self) -> list[GateResult]:
        return [gate for gate in self.gates if gate.outcome == MISSED]

    @property
    def skipped_gates(self) -> list[GateResult]:
        return [x.detail for x in self.judged.not_judged if isinstance(x.detail, GateResult) and x.noun]

    @property
    def failures(self) -> list[Failure]:
        """All that failed, except gates and changes. Each stage meets a broken config, which is listed once."""
        failed = (x for x in self.judged.judgements if x.outcome == FAILED and x.noun and not x.other_run)
        failures = (Failure(x.subject, x.reason, log_of(x)) for x in failed if x.kind not in (GATE, CHANGE))
        return list({failure[:2]: failure for failure in failures}.values())

    @cached_property
    def timelines(self) -> dict[str, list[Span]]:
        timelines: dict[str, list[Span]] = {}
        for run in self.side.runs:
            with suppress(DamagedRun):  # they are only drawn
                timelines |= run.timelines()
        return timelines


def log_of(judgement: Judgement) -> Sequence[str]:
    return judgement.detail.log if isinstance(judgement.detail, StepResult) else ()
