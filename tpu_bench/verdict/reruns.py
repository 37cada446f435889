"""Judges one run group through its reruns. Only a decision undoes a missed gate or a regression."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tpu_bench.results.group_results import GroupResults
from tpu_bench.results.outcomes import REGRESSION, Change, GateResult
from tpu_bench.results.record import OK
from tpu_bench.verdict.judgements import FAILED, PASSED, ROW, Judgement
from tpu_bench.verdict.outcomes import judge_changes, judge_owed

_NOT_UNDONE = "so it was before the rerun, which did not decide it"


def judge_group(group: GroupResults, targets: Collection[str]) -> tuple[list[Judgement], list[str]]:
    """Also return the comparison's warnings."""
    standing: list[Judgement] = []
    for state in [*(replace(group, cases=cases) for cases in group.before_reruns), group]:
        changes, warnings = judge_changes(state, targets)
        now = [*judge_owed(state), *changes]
        earlier = _not_decided(standing, now)
        standing = [*earlier, *filter(_is_bad_number, now)]

    # A case that fails anyway needs no second reason.
    failing = {case for each in now if each.outcome == FAILED for case in each.cases} if earlier else set()
    carried = {_subject(each): each for each in earlier if failing.isdisjoint(each.cases)}
    rows = {_subject(each): each.row for each in now if carried and each.row}
    kept = [each for each in now if each.outcome == PASSED or _subject(each) not in carried] if carried else now
    return [*kept, *(_carried(each)._replace(row=rows.get(key, each.row)) for key, each in carried.items())], warnings


def _is_bad_number(judgement: Judgement) -> bool:
    if isinstance(detail := judgement.detail, GateResult):
        was_measured = detail.value is not None or (judgement.row is not None and judgement.row.status == OK)
        return judgement.outcome == FAILED and was_measured
    return isinstance(detail, Change) and detail.verdict == REGRESSION


def _subject(judgement: Judgement) -> object:
    metric = judgement.detail.metric if isinstance(judgement.detail, (GateResult, Change)) else ""
    return judgement.kind, judgement.row and judgement.row.key, metric


def _not_decided(standing: list[Judgement], now: list[Judgement]) -> list[Judgement]:
    """A row that was measured again decides, unless its judgement is open. Its gate may have left the config."""
    if not standing:
        return []
    measured = {each.row.key for each in now if each.kind == ROW and each.row and each.outcome == PASSED}
    still_open = {_subject(each) for each in now if each.outcome != PASSED and not _is_bad_number(each)}
    return [each for each in standing if each.row and (each.row.key not in measured or _subject(each) in still_open)]


def _carried(judgement: Judgement) -> Judgement:
    detail, reason = judgement.detail, f"{judgement.reason}; {_NOT_UNDONE}"
    if isinstance(detail, GateResult):
        detail = replace(detail, text=reason)
    elif isinstance(detail, Change):
        detail = replace(detail, note=_NOT_UNDONE)
    return judgement._replace(reason=reason, detail=detail)
