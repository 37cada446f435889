"""What a run was asked to measure. A result that lies within it and is missing has vanished."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property

import msgspec

CaseTarget = tuple[str, str]  # a case's name, and a target's in lower case; an empty target stands for any


class Scope(msgspec.Struct, dict=True):
    targets: list[str]
    cases: list[str]
    left_out: list[str] | None = None  # the zoo's other cases, where they are known
    patterns: list[str] = []  # that chose the cases, with paths from the root; none for the whole zoo
    has_folders: bool = False  # a pattern names a folder of cases
    given_targets: list[str] | None = None  # by --target; None in format 1
    case_targets: dict[str, list[str]] = {}  # of the cases that do not run on all of `targets`
    broken: list[str] = []  # those of `cases` whose configs did not load
    retired: list[str] = []  # it selected them, but their configs leave them out
    unmeasured: list[CaseTarget] = []  # it selected them, but they are skipped, or another shard's
    row_digests: dict[str, str] = {}  # by case: of the keys of the rows that it owes

    @cached_property
    def case_target_pairs(self) -> frozenset[CaseTarget]:
        return frozenset((case, target.lower()) for case in self.cases for target in self.targets_of(case) or [""])

    @cached_property
    def unmeasured_pairs(self) -> frozenset[CaseTarget]:
        return frozenset(self.unmeasured)

    def covers(self, case: str, target: str, config: str = "") -> bool:
        """Whether the run selected a case, or would have if the zoo still had it. `config` is where it was."""
        if case in self.broken:
            targets = self.given_targets or []
        elif case in self._cases:
            targets = self.targets_of(case)
        elif self.left_out is None or case in self._left_out or not self._would_select(case, config):
            return False
        else:
            targets = self.targets if self.given_targets is None else self.given_targets
        return not target or not targets or target.lower() in map(str.lower, targets)

    def has(self, case: str) -> bool:
        return case in self._cases

    def knows(self, case: str) -> bool:
        """Whether the zoo had a case of this name."""
        return case in self._cases or case in self._left_out

    def _would_select(self, case: str, config: str) -> bool:
        # A table or a run of format 1 does not say where a case was, so it may have been in any folder.
        if not self.patterns or (self.has_folders and not config):
            return True
        return any(
            fnmatchcase(case.lower(), pattern) or fnmatchcase(f"/{config}/".lower(), f"*/{pattern}/*")
            for pattern in map(str.lower, self.patterns)
        )

    def targets_of(self, case: str) -> list[str]:
        return self.case_targets.get(case, self.targets)

    @cached_property
    def _cases(self) -> frozenset[str]:
        return frozenset(self.cases)

    @cached_property
    def _left_out(self) -> frozenset[str]:
        return frozenset(self.left_out or ())


def joined_scope(scopes: Sequence[Scope]) -> Scope:
    """Return the scope of a first run together with its shards and reruns."""
    if len(scopes) == 1:
        return scopes[0]
    case_targets: dict[str, list[str]] = {}
    for case, target in sorted(pair for scope in scopes for pair in scope.case_target_pairs):
        case_targets.setdefault(case, []).append(target)
    measured = {pair for scope in scopes for pair in scope.case_target_pairs - scope.unmeasured_pairs}
    is_broken = {case: case in scope.broken for scope in scopes for case in scope.cases}
    return msgspec.structs.replace(
        scopes[0],
        broken=[case for case in is_broken if is_broken[case]],
        unmeasured=sorted({pair for scope in scopes for pair in scope.unmeasured} - measured),
        row_digests={case: digest for scope in scopes for case, digest in scope.row_digests.items()},
        targets=list(dict.fromkeys(target for scope in scopes for target in scope.targets)),
        cases=list(case_targets),
        case_targets={case: list(filter(None, targets)) for case, targets in case_targets.items()},
    )
