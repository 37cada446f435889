"""Which runs belong together as the shards of one, and which shards are missing."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from tpu_bench.results.history import Run

MOST_HOURS_APART = 12


def _why_apart(run: Run, last: Run) -> str:
    """Say why a shard is no part of the same whole as a later one, or nothing."""
    if not run.shard or not last.shard or run.kind != last.kind or run.shard[1:] != last.shard[1:]:
        return "is of another selection or split"
    if len({(each.about.get("commit") or "").removesuffix("-dirty") for each in (run, last)}) > 1:
        return "is of another commit"
    if run.tags and last.tags and set(run.tags).isdisjoint(last.tags):
        return "has other tags"
    with suppress(ValueError, TypeError):
        if datetime.fromisoformat(last.started) - datetime.fromisoformat(run.started) > timedelta(
            hours=MOST_HOURS_APART
        ):
            return f"began more than {MOST_HOURS_APART} hours before the last"
    return ""


def with_its_parts(last: Run, runs: Sequence[Run]) -> list[Run]:
    """Return a run with the shards beside it and the reruns that complete it. `runs` come oldest first."""
    first = next((run for run in runs if run.started == last.completes), last)
    parts: dict[object, Run] = {}
    for run in runs if first.shard else ():
        if run.started <= first.started and not _why_apart(run, first):
            # A shard that comes a second time begins another night, so an old one cannot fill tonight's gap.
            parts = {run.shard: run} if run.shard in parts else parts | {run.shard: run}
    started = {first.started, *(run.started for run in parts.values())}
    found = [run for run in runs if run.kind == last.kind and not started.isdisjoint((run.started, run.completes))]
    return found if last in found else [*found, last]


def missing_shards(runs: Sequence[Run]) -> dict[str, str]:
    """Return what is wrong with each, by its name. The newest run of a kind says what there should be."""
    missing = {}
    for last in {run.kind: run for run in runs if not run.completes}.values():
        found = {run.shard[0]: _why_apart(run, last) for run in runs if run.shard and run.kind == last.kind}
        for number in range(1, (of := last.shard[1] if last.shard else 0) + 1):
            if why := found.get(number, "is missing"):
                missing[f"shard {number}/{of} of `{last.stage}`"] = why
    return missing
