"""Which runs belong together as the shards of one, and which shards are missing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tpu_bench.results.history import Run


def _whole(run: Run) -> object:
    """Shards of another split overlap or leave gaps, and those of another commit are not tonight's."""
    return run.shard and (run.kind, run.shard[1:], (run.about.get("commit") or "").removesuffix("-dirty"))


def with_its_parts(last: Run, runs: Sequence[Run]) -> list[Run]:
    """Return a run with the shards beside it and the reruns that complete it. `runs` come oldest first."""
    first = next((run for run in runs if run.started == last.completes), last)
    parts: dict[object, Run] = {}
    for run in runs if first.shard else ():
        if _whole(run) == _whole(first) and run.started <= first.started:
            # A shard that comes a second time begins another night, so an old one cannot fill tonight's gap.
            parts = {run.shard: run} if run.shard in parts else parts | {run.shard: run}
    started = {first.started, *(run.started for run in parts.values())}
    found = [run for run in runs if run.kind == last.kind and not started.isdisjoint((run.started, run.completes))]
    return found if last in found else [*found, last]


def missing_shards(runs: Sequence[Run]) -> Iterator[str]:
    """Yield a name for each. The newest run of a kind says what there should be."""
    for last in {run.kind: run for run in runs if not run.completes}.values():
        if last.shard:
            present = {run.shard[0] for run in runs if run.shard and _whole(run) == _whole(last)}
            others = {run.shard[0] for run in runs if run.shard and run.kind == last.kind}
            for number in sorted(set(range(1, last.shard[1] + 1)) - present):
                why = " (the one that is there is of another selection, split or commit)" if number in others else ""
                yield f"shard {number}/{last.shard[1]} of `{last.stage}`{why}"
