"""When a later run group has the newer word on a case. Every side that holds several groups goes by this."""

from __future__ import annotations

from collections.abc import Sequence

from tpu_bench.results.groups import RunGroup
from tpu_bench.results.owed import CaseId
from tpu_bench.results.run import RUNS_FOLDER

_KEYS_THAT_EXCUSE = {"expect", "xfail"}


def replaces(later: RunGroup, earlier: RunGroup, case: CaseId) -> bool:
    new, old, pair = later.scope, earlier.scope, case[:2]
    if later.lineage != earlier.lineage:
        return False
    if case.name in new.broken:
        return case.name in old.broken and {*map(str.lower, old.given_targets or ())} <= _given_targets(later)
    if pair in new.unmeasured_pairs:
        return pair in old.unmeasured_pairs
    if case.name in old.broken and not old.given_targets and not new.given_targets:
        case = case._replace(target="")  # its default target was not known
    if not new.has(case.name) and not _share_a_history(later, earlier):
        return False  # it may be another zoo's
    if not new.covers(case.name, case.target, case.config):
        return case.name in new.retired and (not new.given_targets or case.target in ("", *_given_targets(later)))
    if not later.settings or later.settings == earlier.settings:
        return True
    # A --set may leave out the very row that failed. One with a new key is a trial, unless it repeats the night.
    new_keys = later.keys_set - earlier.keys_set
    is_trial = new_keys & _KEYS_THAT_EXCUSE or (new_keys and not _repeats(later, earlier))
    return not is_trial and later.flags <= earlier.flags and not _owe_other_rows(later, earlier, case.name)


def is_replaced(case: CaseId, group: RunGroup, later: Sequence[RunGroup]) -> bool:
    return any(replaces(each, group, case) for each in reversed(later))


def holds_news(group: RunGroup, later: Sequence[RunGroup]) -> bool:
    """Whether a group has to be read: for a case's newest result, or for a case that may have vanished from it.

    `later` has the groups of its lineage, the newest first.
    """
    scope = group.scope
    if later and (later[-1].scope, later[-1].settings) == (scope, group.settings):  # as on most nights
        return False
    is_repeated = any(_repeats(each, group) for each in reversed(later))
    return (bool(scope.cases) and not is_repeated) or _has_a_newest_result(group, later)


def is_a_trial(group: RunGroup, beside: RunGroup, case: str) -> bool:
    """Whether a group measured something else than another, through settings that the other does not have."""
    has_new_keys = not group.keys_set <= beside.keys_set
    return not group.flags <= beside.flags or (has_new_keys and _owe_other_rows(group, beside, case))


def _has_a_newest_result(group: RunGroup, later: Sequence[RunGroup]) -> bool:
    pairs = (*group.scope.case_target_pairs, *group.scope.unmeasured)
    return not all(is_replaced(CaseId(*pair, None, ""), group, later) for pair in pairs)


def _repeats(later: RunGroup, earlier: RunGroup) -> bool:
    """Whether it selected all that the earlier one did, on all its targets."""
    new, old = later.scope.patterns, earlier.scope.patterns
    are_on_defaults = later.scope.given_targets == earlier.scope.given_targets == []
    has_targets = are_on_defaults or set(earlier.runs[0].kind) <= set(later.runs[0].kind)
    return has_targets and (not new or (bool(old) and set(old) <= set(new)))


def _owe_other_rows(one: RunGroup, other: RunGroup, case: str) -> bool:
    return len({each.scope.row_digests.get(case) for each in (one, other)} - {None}) > 1


def _given_targets(group: RunGroup) -> set[str]:
    return set(map(str.lower, group.scope.given_targets or ()))


def _share_a_history(one: RunGroup, other: RunGroup) -> bool:
    folder = one.runs[-1].folder.parent
    return folder.name == RUNS_FOLDER and folder == other.runs[-1].folder.parent
