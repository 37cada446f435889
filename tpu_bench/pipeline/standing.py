"""Finds what is still failing in a history: the failures that no later run has replaced."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from tpu_bench.results.group_results import GroupResults, read_group
from tpu_bench.results.groups import RunGroup
from tpu_bench.results.owed import CaseId
from tpu_bench.verdict.judge import judge
from tpu_bench.verdict.judgements import SHARD, Judgement


class Standing(NamedTuple):
    group: RunGroup
    failures: list[Judgement]


def standing_failures(
    groups: Sequence[RunGroup],
    leaving: Collection[str] = (),
    prepare: Callable[[GroupResults], GroupResults] = lambda group: group,
) -> Iterator[Standing]:
    """Pass over the runs whose ids `leaving` holds. `prepare` gives a group its rules, and perhaps another baseline."""
    later: dict[tuple[str, bool], list[RunGroup]] = {}
    for group in reversed(groups):
        alike = later.setdefault((group.stage, group.is_mlir), [])
        is_newest = not any(own for (stage, _), own in later.items() if stage == group.stage)
        if not any(run.id in leaving for run in group.runs) and (is_newest or _holds_news(group, alike)):
            judgements = judge([prepare(read_group(group))]).judgements
            if failures := list(_not_replaced([x for x in judgements if x.exit_code], group, alike, is_newest)):
                yield Standing(group, failures)
        alike.append(group)


def replaces(later: RunGroup, earlier: RunGroup, case: CaseId) -> bool:
    """Whether a later group has the newer word on a case."""
    scope, pair = later.scope, case[:2]
    if pair in scope.unmeasured_pairs:
        return pair in earlier.scope.unmeasured_pairs
    if not scope.covers(case.name, case.target, case.config):
        targets = [*map(str.lower, scope.given_targets or ())]
        return case.name in scope.retired and (not targets or case.target in ("", *targets))
    # A --set may leave out the very row that failed.
    digests = {each.scope.row_digests.get(case.name) for each in (later, earlier)}
    return not later.settings or later.settings == earlier.settings or len(digests - {None}) < 2


def _is_replaced(case: CaseId, group: RunGroup, later: Sequence[RunGroup]) -> bool:
    return any(replaces(each, group, case) for each in reversed(later))


def _holds_news(group: RunGroup, later: Sequence[RunGroup]) -> bool:
    """Whether a group has to be read: for a case's newest result, or for a case that may have vanished from it."""
    scope = group.scope
    if later and later[-1].scope == scope:  # as on most nights
        return False
    is_repeated = any(
        (not each.scope.patterns or (scope.patterns and set(scope.patterns) <= set(each.scope.patterns)))
        and set(group.runs[0].kind) <= set(each.runs[0].kind)
        for each in reversed(later)
    )
    cases = (CaseId(*pair, None, "") for pair in (*scope.case_target_pairs, *scope.unmeasured))
    return (bool(scope.cases) and not is_repeated) or not all(_is_replaced(case, group, later) for case in cases)


def _not_replaced(
    failures: Sequence[Judgement], group: RunGroup, later: Sequence[RunGroup], is_newest: bool
) -> Iterator[Judgement]:
    of_other_shards = sorted(group.scope.unmeasured_pairs - group.scope.case_target_pairs)
    for failure in failures:
        cases = [CaseId(*pair, None, "") for pair in of_other_shards] if failure.kind == SHARD else []
        cases = [case for case in cases or failure.cases if not _is_replaced(case, group, later)]
        # A damaged run may not say which cases it had.
        if cases or (is_newest and group.runs[-1].damage):
            yield failure._replace(cases=tuple(cases), other_run=group.label)
