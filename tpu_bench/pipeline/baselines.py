"""Finds each row's result on the old side of a comparison."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from tpu_bench.errors import InputError, warn
from tpu_bench.results.group_results import GroupResults, read_group
from tpu_bench.results.groups import RunGroup, grouped, label_of
from tpu_bench.results.history import PREVIOUS, History, Side
from tpu_bench.results.owed import Baseline
from tpu_bench.results.record import LOAD, OK, SKIPPED, UNSUPPORTED, Record, RowKey
from tpu_bench.results.scope import CaseTarget, Scope
from tpu_bench.verdict.judge import judge
from tpu_bench.verdict.judgements import FAILED

MOST_GROUPS_BACK = 50  # of those that have a case, in the search for its last result

Found = tuple[GroupResults, list[Record]]  # a group, and the rows that it gives


def baseline_for(new: GroupResults, old: Side | None, history: History, any_target: bool = False) -> Baseline:
    """`old` is None for `previous`. Only the rows within the new side's selection are kept."""
    if old is None:
        first = new.runs[0] if new.runs else None
        earlier = grouped(history.around(new.runs) if new.runs else history.runs)
        own = {run.id for run in new.runs}
        groups = [
            group
            for group in earlier
            if own.isdisjoint(run.id for run in group.runs)
            and (not first or (group.runs[0].sequence, group.runs[0].started) < (first.sequence, first.started))
            and not group.unfinished
        ]
        if not (found := _last_results(new, groups)):
            return Baseline(PREVIOUS, problem=f"there is no run of the same stage and target before {new.label}")
        label = label_of([run for group, rows in found[::-1] if rows for run in group.runs] or found[0][0].runs)
    elif not old.runs:
        found, label = [(group, group.records) for group in old.read()], old.label
    elif old.is_outdir and not any_target:
        found, label = _last_results(new, grouped(history.around(old.runs))), old.label
    else:
        found, label = _good_results([group for group in old.groups if group.stage == new.stage], old), old.label
    if old and found and all(group.damage for group, _ in found):
        raise InputError(f"{label} has no run that can be read")

    rows = [row for _, own_rows in found for row in own_rows if row.status == OK and row.stage == new.stage]
    inside = [row for row in rows if new.scope.covers(row.case, "" if any_target else row.target, row.config)]
    kept = set(map(id, inside))
    return Baseline(
        label,
        [replace(row, samples=(), curves={}) for row in inside],
        [
            list(x)
            for x in dict.fromkeys(
                tuple(g.settings) for g, own in found if g.runs and not kept.isdisjoint(map(id, own))
            )
        ],
        0 if new.missing_shards else len(rows) - len(inside),
        dict(found[0][0].missing_shards) if found else {},
        {
            case: f"the baseline's run {group.label} is {'damaged' if group.damage else 'unfinished'}"
            for group, _ in found
            for case in (group.scope.cases or new.scope.cases if group.damage else (name for name, _ in group.pending))
        },
    )


def _read(group: RunGroup, side: Side | None = None) -> GroupResults:
    results = read_group(group, side.runs if side else ())
    if results.damage and not group.runs[-1].damage:  # that one was reported when the history was read
        warn(f"{results.damage}; the run is skipped")
    return results


def _good_results(groups: Sequence[RunGroup], side: Side) -> list[Found]:
    """For a tag or a folder of runs: each row's newest result that did not fail its run, or else its newest."""
    best: dict[RowKey, GroupResults] = {}
    good: set[RowKey] = set()
    useful: list[GroupResults] = []
    for results in (_read(group, side) for group in reversed(groups)):
        keys = {row.key for row in results.records if row.status == OK} - good
        judgements = judge([results]).judgements if keys and len(groups) > 1 else ()
        passed = keys - {each.row.key for each in judgements if each.row and each.outcome == FAILED}
        good |= passed
        best |= dict.fromkeys(taken := passed | (keys - best.keys()), results)
        useful += [results] if taken or results.damage or results.pending or not useful else []
    return [(each, [row for row in each.records if best.get(row.key) is each]) for each in useful]


def _last_results(new: GroupResults, groups: Sequence[RunGroup]) -> list[Found]:
    """Go back until each row that is owed has a result. Also take each case's last rows, to see which have gone."""
    wanted: dict[CaseTarget, set[RowKey]] = {}
    for owed in (row.owed for case in new.cases for row in case.rows.values()):
        if owed.blank.status not in (SKIPPED, UNSUPPORTED):
            wanted.setdefault(_pair(owed.blank), set()).add(owed.blank.key)
    broken = {each.name for each in new.broken}  # which rows they owe is not known
    found: list[Found] = []
    taken: set[RowKey] = set()
    later: list[Scope] = []
    searches: Counter[CaseTarget] = Counter()
    for group in reversed([group for group in groups if group.stage == new.stage]):
        pairs = group.scope.case_target_pairs
        # A later run that covered a case has shown already what became of it.
        newest = {x for x in pairs if x not in searches and not any(scope.covers(*x) for scope in later)}
        sought = {x for x in pairs if (wanted.get(x) or x[0] in broken) and searches[x] < MOST_GROUPS_BACK}
        searches.update(pairs)
        is_last_like_it = not found and group.runs[0].kind == new.kind
        may_have_any = group.runs[-1].damage and all(scope.patterns for scope in later)
        if not (sought or is_last_like_it or may_have_any or any(_may_cover(new.scope, pair) for pair in newest)):
            later += [group.scope] if pairs else []
            continue
        results = _read(group)
        rows = [
            row
            for row in results.records
            if row.status == OK
            and row.key not in taken
            and (_pair(row) in newest or row.case in broken or _answers(row, wanted.get(_pair(row), ())))
        ]
        for row in rows:
            wanted.get(_pair(row), set()).difference_update(_planned_keys(row))
        taken.update(row.key for row in rows)
        broken -= {row.case for row in rows}
        if results.damage:
            searches -= Counter(pairs)
        else:
            later.append(group.scope)
        found.append((results, rows))
    return found


def _pair(row: Record) -> CaseTarget:
    return row.case, row.target.lower()


def _may_cover(scope: Scope, pair: CaseTarget) -> bool:
    """Where a lost case was is known only once its run has been read."""
    return scope.covers(*pair) or (bool(scope.patterns) and not scope.knows(pair[0]))


def _answers(row: Record, wanted: Collection[RowKey]) -> bool:
    return any(key in wanted for key in _planned_keys(row))


def _planned_keys(row: Record) -> Iterable[RowKey]:
    """A step may fill in its row's shape, and may give a row for each level of load, or for each net of a bmodel."""
    stem = row.name.rpartition("/")[0] if row.table == LOAD else re.sub(r"/[^/]+/stage\d+$", "", row.name)
    return {row.key._replace(name=name, shape=shape) for name in (row.name, stem) for shape in (row.key.shape, "")}
