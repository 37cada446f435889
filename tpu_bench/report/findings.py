"""All that a report says, before it is given a format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tpu_bench.errors import Location, counted
from tpu_bench.report.one_comparison import one_comparison
from tpu_bench.results.comparison import (
    INCONCLUSIVE,
    NOT_COMPARABLE,
    REGRESSION,
    SAME,
    VANISHED,
    Change,
    Comparison,
    Rules,
)
from tpu_bench.results.gates import MISSED, NO_ROW, NOT_JUDGED, Verdict
from tpu_bench.results.history import DamagedRun, Run
from tpu_bench.results.lookup import History
from tpu_bench.results.record import OK, SKIPPED, UNSUPPORTED
from tpu_bench.results.sides import Side

PASS, FAIL, UNDECIDED = "Passed", "Failed", "Undecided"


class Failure(NamedTuple):
    step: str
    reason: str
    log: Sequence[str]  # its last lines


@dataclass(frozen=True)
class Findings:
    side: Side
    comparison: Comparison | None
    gates: Sequence[Verdict]
    failures: Sequence[Failure]
    timelines: dict[str, list[dict[str, Any]]]
    history: History

    @property
    def changes(self) -> Sequence[Change]:
        return self.comparison.changes if self.comparison else ()

    @property
    def notable_changes(self) -> list[Change]:
        return [change for change in self.changes if change.verdict != SAME or change.lost or change.gained]

    @property
    def missed_gates(self) -> list[Verdict]:
        return [gate for gate in self.gates if gate.outcome == MISSED]

    @property
    def skipped_gates(self) -> list[Verdict]:
        skipped = {record.label for record in self.side.records if record.status == SKIPPED}
        return [gate for gate in self.gates if gate.outcome == NOT_JUDGED and gate.row in skipped]

    @property
    def verdict(self) -> str:
        if self.failures or self.missed_gates or (self.comparison and any(map(self.comparison.fails, self.changes))):
            return FAIL
        is_open = self.comparison and self.comparison.counts.keys() & {INCONCLUSIVE, NOT_COMPARABLE}
        return UNDECIDED if is_open or self.skipped_gates or not self._is_judged else PASS

    @property
    def exit_code(self) -> int:
        """As the stages and `compare` give it."""
        return 1 if self.verdict == FAIL else 0 if self._is_judged else 2

    @property
    def _is_judged(self) -> bool:
        is_whole = not any(run.interrupted for run in self.side.runs)
        has_results = any(record.status == OK for record in self.side.records)
        return is_whole and has_results and not (self.comparison and self.comparison.exit_code)

    @property
    def summary(self) -> str:
        verdicts = [change.verdict for change in self.changes]
        statuses = [record.status for record in self.side.records]
        counts = {
            "regression": verdicts.count(REGRESSION),
            "vanished row": verdicts.count(VANISHED),
            "missed gate": len(self.missed_gates),
            "failure": len(self.failures),
            "inconclusive change": verdicts.count(INCONCLUSIVE),
            "incomparable row": verdicts.count(NOT_COMPARABLE),
            "skipped row": statuses.count(SKIPPED),
            "unjudged gate": len(self.skipped_gates),
            "interrupted run": sum(run.interrupted for run in self.side.runs),
        }
        found = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
        against = f"against {self.comparison.old}" if self.comparison else "with no earlier run to compare with"
        return (
            f"{found or 'Nothing is wrong'}. {counted(statuses.count(OK), 'result')} of {self.side.label}, {against}."
        )


def gather(history: History, runs: Sequence[str], baseline: str | None, rules: Rules) -> Findings:
    side = history.joined(runs) if runs else history.newest_of_each_stage()
    gates: dict[tuple[str, ...], list[Verdict]] = {}
    failures: list[Failure] = []
    timelines: dict[str, list[dict[str, Any]]] = {}
    stored = {}
    for each in side.runs:
        try:
            verdicts, steps = each.part("verdicts"), each.part("steps")
            own: dict[tuple[str, ...], list[Verdict]] = {}
            for gate in (Verdict(**gate) for gate in verdicts["gates"]):
                own.setdefault((gate.row, gate.metric, gate.where if gate.row == NO_ROW else ""), []).append(gate)
            gates |= own  # as with the rows, a later run's replace an earlier one's
            failures += [
                Failure(**failure) for failure in steps["failures"] if not _was_redone(failure["step"], each, side)
            ]
            timelines |= steps["timelines"]
            stored[each.id] = verdicts["comparison"] and Comparison.from_json(verdicts["comparison"])
        except (KeyError, TypeError) as error:
            raise DamagedRun(f"this run is damaged ({error!r})", Location(str(each.folder))) from None
    if not side.runs:
        failures = [
            Failure(row.label, f"{row.status}: {row.note}", [])
            for row in side.records
            if row.status not in (OK, SKIPPED, UNSUPPORTED)
        ]
    failures += [Failure(shard, f"it {why}", []) for shard, why in side.missing.items() if not rules.partial]
    comparison = one_comparison(history, replace(side, missing={}), baseline, rules, stored)
    rows = {NO_ROW, *(record.label for record in side.records)}
    return Findings(
        side,
        comparison,
        _across_shards([gate for each in gates.values() for gate in each if gate.row in rows], side),
        list({failure[:2]: failure for failure in failures}.values()),  # each stage meets a broken config
        timelines,
        history,
    )


def _across_shards(gates: list[Verdict], side: Side) -> list[Verdict]:
    """A group's gate that matched no row of one shard is missed only if it matched none of any."""
    if side.missing:
        return gates
    matched = {gate.where for gate in gates if gate.row != NO_ROW}
    return [
        replace(gate, outcome=MISSED, text="this gate matches no row of any shard") if is_open else gate
        for gate in gates
        if not (is_open := (gate.row, gate.outcome) == (NO_ROW, NOT_JUDGED)) or gate.where not in matched
    ]


def _was_redone(step: str, run: Run, side: Side) -> bool:
    later = side.runs[side.runs.index(run) + 1 :]
    return any(step == span["step"] for each in later for span in each.part("steps")["timelines"].get(each.stage, ()))
