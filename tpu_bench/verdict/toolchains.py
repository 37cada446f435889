"""Finds the cases of a run group that were measured with another toolchain than its last run's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tpu_bench.results.group_results import CaseResult
from tpu_bench.results.run import Run

_NOT_SOFTWARE = ("threads", "device")


def stale_cases(cases: Sequence[CaseResult]) -> Iterator[tuple[CaseResult, str, bool]]:
    """Yield each with the reason, and whether it is of another shard. Within one run, cases may differ on purpose."""
    ran = [(case, case.run) for case in cases if case.run]
    if len({run.id for _, run in ran}) < 2:
        return
    newest: dict[tuple[str, ...], CaseResult] = {}
    versions: dict[tuple[object, ...], set[str]] = defaultdict(set)
    for case, run in sorted(ran, key=lambda each: (each[1].sequence, each[1].started)):
        for tool, version in _tools(case, run).items():
            newest[tool] = case
            versions[run.id, tool].add(version)
    for case, run in ran:
        for tool, version in _tools(case, run).items():
            other = newest[tool]
            if other.run and version not in (theirs := versions[other.run.id, tool]):
                why = f"it ran with another toolchain than {other.run.id}: {tool[0]} {version} against {min(theirs)}"
                yield case, why, case.first_run != other.first_run
                break


def _tools(case: CaseResult, run: Run) -> dict[tuple[str, ...], str]:
    """A case's own environment may choose other tools, so only cases with the same one are held to each other."""
    ours = {name: version for name, version in run.about.get("tools", {}).items() if name in ("tpu-bench", "python")}
    used = {name: version for row in case.records for name, version in row.tools.items() if name not in _NOT_SOFTWARE}
    used.update(("toolchain", row.toolchain["identity"]) for row in case.records if "name" in row.toolchain)
    place = case.owed.target.lower(), case.owed.environment
    return {(name,): version for name, version in ours.items()} | {
        (name, *place): version for name, version in (used | case.owed.programs).items()
    }
