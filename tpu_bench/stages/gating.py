"""Finds the rows that each entry of `expect` is about, and has the gate judge them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from tpu_bench.errors import InputError, Location, suggestion
from tpu_bench.harness import HARNESSES
from tpu_bench.results.gates import MISSED, NO_ROW, NOT_JUDGED, Amount, Gate, Verdict, judge
from tpu_bench.results.metrics import TIMINGS
from tpu_bench.results.record import SKIPPED, UNSUPPORTED, Record
from tpu_bench.stages import commands
from tpu_bench.tree import Case, Kind, checks
from tpu_bench.tree.expectations import BOUNDS, expectation

Entry = Mapping[str, Any]
Judged = tuple[Case, Sequence[Record]]


def expectations(case: Case, stage: str) -> list[Entry]:
    """Return the entries that apply to this case's target in this stage."""
    entries: list[Entry] = case.get("expect", [])
    # For a tpu-perf case the root is no group, and a plain value there is a variable.
    if case.kind.is_tpu_perf and (root := case.root_variables.get("expect")) and isinstance(root.data, list):
        entries += checks.list_of(expectation)(case.expand(root), "expect")
    for entry in entries:
        if entry.get("stage") == "precision" and _is_own(entry, case) and not _has_accuracy(case):
            raise InputError("this gate would never be judged: the case has no `precision` stage", entry["where"])
        for name in [*entry.get("target", []), *filter(None, [entry.get("of", {}).get("target")])]:
            if name.lower() not in case.known_targets and not name.endswith("ExecutionProvider"):
                raise InputError(f"unknown target {name!r}{suggestion(name, case.known_targets)}", entry["where"])
    return [entry for entry in entries if stage in _stages(entry, case) and _allows(entry, "target", case.target.name)]


def _stages(entry: Entry, case: Case) -> list[str]:
    """A metric that we cannot place is looked for in the last stage that the case has, so a typo cannot hide."""
    if "stage" in entry:
        return [entry["stage"]]
    if case.kind is Kind.LOAD:
        return ["run"]
    if case.kind is Kind.COMMAND:
        rows = {stage: list(commands.rows(stage, case)) for stage in ("run", "precision")}
        if declaring := [stage for stage in rows if any(entry["metric"] in row.metrics for row in rows[stage])]:
            return declaring
    if entry["metric"] in TIMINGS:
        return ["run"]
    is_score = not _is_own(entry, case) and any(
        entry["metric"] in HARNESSES.get(name).metrics for name in HARNESSES.names()
    )
    return ["precision"] if _has_accuracy(case) or is_score else ["run"]


def _is_own(entry: Entry, case: Case) -> bool:
    return bool(entry["where"].file == case.file or entry["where"].file.startswith("--set"))


def _has_accuracy(case: Case) -> bool:
    return any(commands.rows("precision", case)) if case.kind is Kind.COMMAND else "harness" in case


def _allows(entry: Entry, key: str, value: str) -> bool:
    return value.lower() in (each.lower() for each in entry.get(key, [value]))


def judge_cases(stage: str, cases: Sequence[Judged], is_shard: bool = False) -> list[Verdict]:
    """A gate in a group is one gate, so it has to match a row of some case, and not of each."""
    by_gate: dict[tuple[Location, str], list[tuple[Entry, Case, Sequence[Record]]]] = defaultdict(list)
    by_case: dict[str, list[Record]] = defaultdict(list)
    for case, records in cases:
        by_case[case.name] += records
        for entry in expectations(case, stage):
            by_gate[entry["where"], repr(entry)].append((entry, case, records))
    verdicts = []
    for uses in by_gate.values():
        entry, case, _ = uses[0]
        for verdict in judge_gate(entry, [rows for _, _, rows in uses], by_case):
            if is_shard and verdict.row == NO_ROW and entry["where"].file != case.file:
                verdict = replace(verdict, outcome=NOT_JUDGED, text="it matches no row of this shard; `report` decides")
            verdicts.append(verdict)
    return verdicts


def judge_gate(entry: Entry, cases: list[Sequence[Record]], by_case: Mapping[str, list[Record]]) -> Iterator[Verdict]:
    gate = Gate(
        entry["metric"],
        {name: Amount(*entry[name]) for name in BOUNDS if name in entry},
        entry.get("of"),
        str(entry["where"]),
    )
    # A harness with no such score is not meant, and neither is a command when another of its case has the metric.
    tables = {row.table for rows in cases for row in rows if gate.metric in row.metrics}
    matched = False
    for rows in cases:
        rows = [
            row
            for row in rows
            if _allows(entry, "prec", row.prec) and _allows(entry, "shape", row.shape.replace(":", "-"))
        ]
        rows = [row for row in rows if any(fnmatchcase(row.name, name) for name in entry.get("name", ["*"]))]
        names = {row.name for row in rows if gate.metric in row.metrics}
        for row in rows:
            if (tables and row.table not in tables) or (
                "/" in row.name and names and row.name not in names and gate.metric not in TIMINGS
            ):
                continue
            matched = True
            is_asked_for = "target" in entry and "prec" in entry
            if row.status == SKIPPED or (row.status == UNSUPPORTED and not is_asked_for):
                yield Verdict(row.label, gate.metric, NOT_JUDGED, text=f"the row is {row.status}", where=gate.where)
            elif not _is_its_own_basis(gate, row):
                yield from judge(gate, row, by_case[row.case])
    if not matched or (gate.of and all(_is_its_own_basis(gate, row) for rows in cases for row in rows)):
        found = sorted({row.label for rows in cases for row in rows})
        yield Verdict(
            NO_ROW,
            gate.metric,
            MISSED,
            text=f"this gate matches no row; there is {', '.join(found[:8]) or 'none'}",
            where=gate.where,
        )


def _is_its_own_basis(gate: Gate, row: Record) -> bool:
    return gate.of is not None and all(getattr(row, key).lower() == value.lower() for key, value in gate.of.items())
