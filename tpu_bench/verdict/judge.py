"""The one function that decides between pass and fail. It reads no file and no clock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from tpu_bench.errors import BenchError
from tpu_bench.results.group_results import CaseResult, GroupResults, RowResult
from tpu_bench.results.outcomes import CHANGE_KINDS, NEW, NOT_COMPARABLE, SAME, Change, GateResult
from tpu_bench.results.owed import Amount, Bounded, BrokenConfig, CaseId, Gate, OwedCase, OwedRow
from tpu_bench.results.record import OK, Metric, Record
from tpu_bench.results.run import KEPT_STAGES
from tpu_bench.verdict.bounds import check_bounds
from tpu_bench.verdict.gates import check_gates
from tpu_bench.verdict.judgements import (
    CHANGE,
    COMPARISON,
    EXCUSED,
    FAILED,
    RUN,
    UNDECIDED,
    Comparison,
    Judgement,
    Verdict,
    exit_code_of,
)
from tpu_bench.verdict.outcomes import judge_config, judge_gate
from tpu_bench.verdict.reruns import judge_group


def judge(
    groups: Sequence[GroupResults],
    label: str = "",
    *,
    targets: Collection[str] = (),
    is_review: bool = False,
    stopped_by: BenchError | None = None,
) -> Verdict:
    """Judge run groups as one, oldest first. For each case and target, the last group that owes it counts.

    `targets`, in lower case, keeps only those. `is_review` is for `report` and `compare`, which need a result to pass.
    `stopped_by` is what ended the last run early, which only its own invocation knows.
    """
    judgements: list[Judgement] = []
    records: list[Record] = []
    warnings: list[str] = []
    pools: dict[str, list[tuple[GroupResults, list[Judgement]]]] = defaultdict(list)
    for place, group in enumerate(groups):
        later = [each for each in groups[place + 1 :] if each.stage == group.stage]
        is_last = all(each.kind != group.kind for each in later)

        is_current = cache(partial(_is_current, group, later, targets))
        own, own_warnings = judge_group(group, targets)
        own = [each for each in own if (any(map(is_current, each.cases)) if each.cases else is_last)]
        changes = [each for each in own if each.kind in (CHANGE, COMPARISON)]
        judgements += (each for each in own if each.kind not in (CHANGE, COMPARISON))
        warnings += own_warnings
        records += (row for row in group.records if is_current(group.id_of(row)))
        if group.baseline_label:
            pools[group.stage if group.compared_itself else ""].append((group, changes))

    has_compared = any(_has_compared(changes) for pool in pools.values() for _, changes in pool)
    for stage, pool in pools.items():
        judgements += _whole_comparison(pool, is_review, is_optional=has_compared and not stage)
    if stopped_by:
        judgements.append(Judgement(RUN, label, UNDECIDED, stopped_by.message, stopped_by.exit_code))
    if groups[-1].stage in KEPT_STAGES and not exit_code_of(judgements) and OK not in {x.status for x in records}:
        judgements.append(Judgement(RUN, label, UNDECIDED, "there is no result", 2 if is_review else 0))
    compared = [group for pool in pools.values() for group, _ in pool]
    return Verdict(judgements, records, _comparison(judgements, compared, label, warnings) if compared else None)


def judge_values(values: Sequence[Bounded]) -> Verdict:
    """The same for `assert` and `parity`, which keep no run."""
    judgements: list[Judgement] = []
    for subject, metric, value, relation, bound, doubt in values:
        record = Record("training", subject, subject, "", "", metrics={metric: Metric(value)})
        judgements += map(judge_gate, check_bounds(Gate(metric, {relation: Amount(bound)}), record, []))
        judgements += [Judgement(RUN, subject, UNDECIDED, doubt)] if doubt else []
    return Verdict(judgements or [Judgement(RUN, "the run", UNDECIDED, "nothing was judged")])


def judge_load(records: Sequence[Record], gates: list[Gate], problems: Iterable[str], signal: int | None) -> Verdict:
    """The same for `load`. `problems` are the reasons why its numbers are no result."""
    judgements = [Judgement(RUN, "the load test", FAILED, problem, 1) for problem in problems]
    if signal:
        return Verdict([*judgements, Judgement(RUN, "the load test", UNDECIDED, "it was interrupted", 128 + signal)])
    return Verdict([*judgements, *judge_rows(records, gates).judgements], records)


def judge_rows(records: Sequence[Record], gates: list[Gate]) -> Verdict:
    """Hold one case's rows, which no run keeps, to its gates."""
    rows = {(row.key, 0): RowResult(OwedRow(row), [row]) for row in records}
    checked = check_gates([CaseResult(OwedCase("", "", gates=gates), rows)])
    return Verdict([judge_gate(each.result) for each in checked], records)


def judge_tuning(gates: Sequence[GateResult], problem: str) -> Verdict:
    """The same for `tune`. `problem` is why its search found nothing."""
    return Verdict([*map(judge_gate, gates), *[Judgement(RUN, "the search", FAILED, problem, 1)] * bool(problem)])


def judge_forecast(broken: Iterable[BrokenConfig]) -> Verdict:
    return Verdict([*map(judge_config, broken), Judgement(RUN, "the run", UNDECIDED, "nothing ran, with --dry-run")])


def with_other_runs(verdict: Verdict, others: Iterable[Judgement], is_of_outdir: bool) -> Verdict:
    """Add what is failing in the history's other runs. A verdict on a run names it; one on an outdir counts it."""
    named = (each if is_of_outdir else each._replace(outcome=EXCUSED, exit_code=0) for each in others)
    return Verdict([*verdict.judgements, *named], verdict.records, verdict.comparison)


def _is_current(group: GroupResults, later: Sequence[GroupResults], targets: Collection[str], case: CaseId) -> bool:
    return (not targets or case.target in ("", *targets)) and not any(each.replaces(group, case) for each in later)


def _changes(judgements: Iterable[Judgement]) -> list[Change]:
    return [each.detail for each in judgements if isinstance(each.detail, Change)]


def _has_compared(judgements: Iterable[Judgement]) -> bool:
    return any(change.verdict not in (NEW, NOT_COMPARABLE) for change in _changes(judgements))


def _whole_comparison(
    pool: Sequence[tuple[GroupResults, list[Judgement]]], is_review: bool, is_optional: bool
) -> Iterator[Judgement]:
    """Yield the changes, and one more judgement if the comparison as a whole has not done what was asked."""
    last, judgements = pool[-1][0], [each for _, changes in pool for each in changes]
    changes = _changes(judgements)
    judged = {"time" if change.interval else change.metric for change in changes if change.old is not None}
    judged |= {change.metric for change in changes if change.old is not None}
    problem = ""
    if last.baseline and last.baseline.adopts and last.compared_itself and {x.verdict for x in changes} <= {NEW}:
        pass  # a first night
    elif not _has_compared(judgements):
        problem = "there is nothing to compare"
        judgements = [x._replace(outcome=UNDECIDED, exit_code=2) if x.exit_code else x for x in judgements]
    elif lacking := [name for name in last.rules.metrics if name not in judged]:
        problem = f"--metric: no row has `{lacking[0]}` on both sides"
    yield from judgements
    is_explained = last.unfinished or last.damage or any(each.kind == COMPARISON for each in judgements)
    if problem and not (is_optional and not _has_compared(judgements)) and not is_explained:
        # A shard's cases may all be new, while other shards have something to compare.
        is_shards = last.missing_shards and not is_review and all(x.verdict != NOT_COMPARABLE for x in changes)
        yield Judgement(COMPARISON, last.baseline_label, UNDECIDED, problem, 0 if is_shards else 2)


def _comparison(
    judgements: Sequence[Judgement], groups: Sequence[GroupResults], label: str, warnings: Sequence[str]
) -> Comparison:
    own = [each for each in judgements if each.kind in (CHANGE, COMPARISON)]
    changes = [replace(each.detail, fails=each.outcome == FAILED) for each in own if isinstance(each.detail, Change)]
    changes.sort(key=lambda x: (CHANGE_KINDS.index(x.verdict), -abs(x.change or 0) * (x.verdict != SAME)))
    old = " + ".join(dict.fromkeys(group.baseline_label for group in groups))
    return Comparison(old, label, groups[-1].rules, changes, list(dict.fromkeys(warnings)), exit_code_of(own))
