"""Says which folders `clean` may delete."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tpu_bench.engine.cache import Cache
from tpu_bench.errors import note
from tpu_bench.pipeline.options import Options
from tpu_bench.results.groups import grouped
from tpu_bench.results.run import Run
from tpu_bench.tree import Selected
from tpu_bench.tree.config_file import ConfigFile

_DATABASE_NAME = re.compile(r"(\.partial\.)?[0-9a-f]{32}")


def workdirs(outdir: Path, selected: Selected | None) -> list[Path]:
    """The outdir may hold other people's files, so only folders that steps ran in are ours to delete."""
    made = {(outdir / step).parent for step in Cache(outdir).known_steps() if not os.path.isabs(step)} - {outdir}
    return sorted(made.intersection(case.workdir for case in selected.cases) if selected else made)


def databases(data_dir: Path) -> list[Path]:
    return [folder for folder in sorted(data_dir.glob("*")) if _DATABASE_NAME.fullmatch(folder.name)]


def old_runs(runs: Sequence[Run], keep: int, selected: Selected | None, options: Options) -> list[Path]:
    """A group goes whole or not at all. With a selection, only one that holds nothing but its cases goes."""
    from tpu_bench.pipeline.review import standing_failures  # the other uses of `clean` judge nothing

    groups = everything = grouped(runs)
    if selected:
        names = {case.name for case in selected.cases} | {ConfigFile.load(x).apparent_name for x in selected.broken}
        targets = {target.lower() for target in options.target}
        groups = [
            group
            for group in groups
            if group.scope.cases
            and all(
                case in names and (not targets or target in targets) for case, target in group.scope.case_target_pairs
            )
        ]
    newest = {run.id for run in [run for group in groups for run in group.runs][-keep:]} if keep else set()
    # Without the run in which a case last failed, an older result or none would pass for it.
    failing = [group for group, failures in standing_failures(everything, options, newest) if failures] if keep else []
    old = [x for x in groups if not any(run.tags or run.damage or run.id in newest for run in x.runs)]
    for group in (group for group in old if group in failing):
        note(f"keeping {group.label}: it has a case's newest result, and that has not passed")
    return [run.folder for group in old if group not in failing for run in group.runs]
