"""Finds the rows that each gate is about, and holds them to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from tpu_bench.results.group_results import CaseResult
from tpu_bench.results.metrics import TIMINGS
from tpu_bench.results.outcomes import MISSED, NO_ROW, NOT_JUDGED, GateResult
from tpu_bench.results.owed import Gate
from tpu_bench.results.record import SKIPPED, UNSUPPORTED, Record, RowKey
from tpu_bench.verdict.bounds import check_bounds


class CheckedGate(NamedTuple):
    result: GateResult
    gate: Gate
    cases: Sequence[CaseResult]
    row: Record | None = None


def check_gates(cases: Sequence[CaseResult]) -> Iterator[CheckedGate]:
    """A gate of a group is one gate for all its cases. Its line and bounds may have been edited before a rerun."""
    uses: dict[object, list[tuple[Gate, CaseResult]]] = defaultdict(list)
    for case in cases:
        for gate in case.owed.gates:
            uses[gate.file, gate.metric, repr(gate.only), repr(gate.of)].append((gate, case))
    variants = _Variants([row for case in cases for row in case.records] if uses else [])
    for same_gate in uses.values():
        yield from _check(same_gate, variants)


def _check(uses: list[tuple[Gate, CaseResult]], variants: _Variants) -> Iterator[CheckedGate]:
    metric, matched = uses[0][0].metric, False
    tables = {row.table for _, case in uses for row in case.records if metric in row.metrics}
    for gate, case in uses:
        rows = [row for row in case.records if _selects(gate, row)]
        names = {row.name for row in rows if metric in row.metrics}
        for row in rows:
            # A harness with no such score is not meant, nor is a command when another of its case has the metric.
            is_other_command = "/" in row.name and names and row.name not in names and metric not in TIMINGS
            if (tables and row.table not in tables) or is_other_command or _is_its_own_basis(gate, row):
                continue
            matched = True
            if row.status == SKIPPED or (row.status == UNSUPPORTED and not {"target", "prec"} <= gate.only.keys()):
                results = [GateResult(row.label, metric, NOT_JUDGED, text=f"the row is {row.status}", where=gate.where)]
            else:
                results = check_bounds(gate, row, variants.bases(gate, row))
            yield from (CheckedGate(result, gate, [case], row) for result in results)
    if not matched:
        found = ", ".join(sorted({row.label for _, case in uses for row in case.records})[:8]) or "none"
        result = GateResult(
            NO_ROW, metric, MISSED, text=f"this gate matches no row; there is {found}", where=gate.where
        )
        yield CheckedGate(result, gate, [case for _, case in uses])


def _selects(gate: Gate, row: Record) -> bool:
    values = {"prec": row.prec, "shape": row.shape.replace(":", "-")}
    return any(fnmatchcase(row.name, name) for name in gate.only.get("name", ["*"])) and all(
        value.lower() in map(str.lower, gate.only.get(name, [value])) for name, value in values.items()
    )


def _is_its_own_basis(gate: Gate, row: Record) -> bool:
    return gate.of is not None and all(getattr(row, key).lower() == value.lower() for key, value in gate.of.items())


class _Variants:
    """Finds the rows that a gate with `of` is relative to."""

    def __init__(self, rows: Sequence[Record]) -> None:
        self._rows: dict[RowKey, list[Record]] = defaultdict(list)
        for row in rows:
            for name in (_stem(row), ""):
                self._rows[row.key._replace(name=name, artifact="")].append(row)

    def bases(self, gate: Gate, row: Record) -> list[Record]:
        if gate.of is None:
            return []
        prec, target = gate.of.get("prec", row.prec).lower(), gate.of.get("target", row.target).lower()

        def named(name: str) -> list[Record]:
            key = row.key._replace(name=name, prec=prec, target=target, artifact="")
            return [other for shape in {key.shape, ""} for other in self._rows.get(key._replace(shape=shape), ())]

        # A command case's rows may have names of their own.
        return named(_stem(row)) or [other for other in named("") if "/" in other.name + row.name]


def _stem(row: Record) -> str:
    """An accuracy row's name holds its precision."""
    return row.name.replace(f"_{row.prec}", "")
