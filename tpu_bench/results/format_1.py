"""Reads the runs of 0.1.0. They do not say what they owed, so their gates and comparison stand as they were judged."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from tpu_bench.errors import Location
from tpu_bench.results.groups import RunGroup
from tpu_bench.results.outcomes import MISSED, NO_ROW, NOT_JUDGED, Change, GateResult, StepResult
from tpu_bench.results.owed import Rules
from tpu_bench.results.record import SKIPPED, Record
from tpu_bench.results.run import DamagedRun, Run


class _Comparison(msgspec.Struct):
    old: str
    rules: Rules
    changes: list[Change]
    warnings: list[str]


class _Verdicts(msgspec.Struct):
    gates: list[GateResult]
    comparison: _Comparison | None


class _Failure(msgspec.Struct):
    step: str
    reason: str
    log: list[str]


class _Steps(msgspec.Struct):
    failures: list[_Failure]


@dataclass
class Recorded:
    failures: list[StepResult] = field(default_factory=list)
    gates: list[GateResult] = field(default_factory=list)
    baseline: str = ""  # its label, if there was a comparison
    rules: Rules = field(default_factory=Rules)
    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read(group: RunGroup) -> tuple[list[Record], Recorded]:
    """A rerun's rows, gates, changes and steps replace the earlier ones."""
    records: list[Record] = []
    recorded = Recorded()
    for run in group.runs:
        records = _updated(records, _records(run), run)
        verdicts = run.read("verdicts.json", _Verdicts)
        judged = {_gate_key(gate) for gate in verdicts.gates}
        recorded.gates = [gate for gate in recorded.gates if _gate_key(gate) not in judged] + verdicts.gates
        redone = {span["step"] for span in run.timelines().get(run.stage, ())} | set(run.scope.cases)
        recorded.failures = [each for each in recorded.failures if each.step not in redone]
        recorded.failures += (
            StepResult(each.step, "failed", each.reason, log=each.log)
            for each in run.read("steps.json", _Steps).failures
        )
        if comparison := verdicts.comparison:
            compared = {(change.table, change.row) for change in comparison.changes}
            recorded.changes = [x for x in recorded.changes if (x.table, x.row) not in compared] + comparison.changes
            recorded.baseline, recorded.rules = comparison.old, comparison.rules
            recorded.warnings += comparison.warnings
    rows = {NO_ROW, *(record.label for record in records)}
    recorded.gates = [gate for gate in recorded.gates if gate.row in rows]
    if not group.missing_shards():
        recorded.gates = _across_shards(recorded.gates)
    return records, recorded


def _records(run: Run) -> list[Record]:
    rows = run.read("records.json", list[dict[str, Any]])
    try:
        for name in ("samples", "hits", "curves"):
            for row, value in zip(rows, run.read(f"{name}.json", list[Any]), strict=True):
                row[name] = value
        return msgspec.convert(rows, list[Record])
    except (ValueError, msgspec.ValidationError) as error:
        raise DamagedRun(f"this is damaged ({error})", Location(str(run.folder))) from None


def _updated(earlier: list[Record], later: list[Record], run: Run) -> list[Record]:
    keys = {row.key for row in earlier}
    later = [row for row in later if not (run.interrupted and row.status == SKIPPED and row.key in keys)]
    # A row that failed may not know its shape, and that of a broken config knows only its case.
    keys, shapeless = {row.key for row in later}, {replace(row, shape="").key for row in later}
    return [
        row
        for row in earlier
        if keys.isdisjoint((row.key, replace(row, shape="").key))
        and row.key not in shapeless
        and not (row.target == "N/A" and row.case in run.scope.cases)
    ] + later


def _gate_key(gate: GateResult) -> tuple[str, ...]:
    return gate.row, gate.metric, gate.where if gate.row == NO_ROW else ""


def _across_shards(gates: list[GateResult]) -> list[GateResult]:
    """A group's gate that matched no row of one shard is missed only if it matched none of any."""
    matched = {gate.where for gate in gates if gate.row != NO_ROW}
    return [
        replace(gate, outcome=MISSED, text="this gate matches no row of any shard") if is_open else gate
        for gate in gates
        if not (is_open := (gate.row, gate.outcome) == (NO_ROW, NOT_JUDGED)) or gate.where not in matched
    ]
