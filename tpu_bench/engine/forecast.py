"""Says what would run and why, without running anything."""

from __future__ import annotations

from collections.abc import Sequence

from tpu_bench.engine.cache import Cache
from tpu_bench.engine.step import Step


def forecast(steps: Sequence[Step], cache: Cache, force: bool = False) -> dict[str, str]:
    """Return the reason for each step that would, or might, run. Steps come after those that they need."""
    if force:
        return {step.id: "--force was given" for step in steps}
    reasons = {step.id: reason for step in steps if (reason := cache.why_run(step))}
    _add_dependants(steps, reasons)
    for step in consumed_but_needed(steps, cache, reasons):
        reasons[step] = "a later step needs files that were cleared or rewritten"
    _add_dependants(steps, reasons)
    return {step.id: reasons[step.id] for step in steps if step.id in reasons}


def _add_dependants(steps: Sequence[Step], reasons: dict[str, str]) -> None:
    for step in steps:
        if step.id not in reasons and (need := next((need for need in step.needs if need in reasons), None)):
            reasons[step.id] = f"if {need} produces something new"


def consumed_but_needed(steps: Sequence[Step], cache: Cache, running: dict[str, str]) -> set[str]:
    """Return the steps whose cleared or rewritten files must come back, because a step after them may run."""
    waited_for: set[str] = set()
    for step in reversed(steps):
        if step.id in running or step.id in waited_for:
            waited_for.update(step.needs, step.after)
    rewritten = {step for step in waited_for if not running.keys().isdisjoint(cache.rewritten_by(step))}
    return rewritten | set(filter(cache.lacks_cleared_files, waited_for))
