"""Says which kept builds a baseline may still ask for."""

from __future__ import annotations

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tpu_bench.errors import InputError
from tpu_bench.pipeline.accepted.ledger import Ledger
from tpu_bench.results.groups import grouped
from tpu_bench.results.history import History
from tpu_bench.results.owed import Baseline
from tpu_bench.results.run import DamagedRun
from tpu_bench.timing import kept_builds

NEWEST_KEPT = 3  # run groups, for each case and target, and again under each tag


def store_of(outdir: Path) -> Path:
    return outdir / kept_builds.FOLDER


def stores_of(history: History, name: str | None) -> list[Path]:
    """Our own comes first. A baseline from another outdir has its builds there."""
    runs = history.side(name).runs if name and os.path.isdir(name) else ()
    return list(dict.fromkeys(map(store_of, [history.folder.parent, *(run.folder.parent.parent for run in runs)])))


def unneeded_builds(history: History, baseline: Baseline | None = None) -> list[Path]:
    """Spare the accepted ones, the newest, the newest under each tag, and those of the baseline in use."""
    if not (store := store_of(history.folder.parent)).is_dir():
        return []
    try:
        ledger = Ledger(history)
    except InputError:  # then it is not known which are accepted
        return []
    needed = {row.build.get("id", "") for row in (*ledger.rows_in_use(), *(baseline.rows if baseline else ()))}
    seen: Counter[tuple[object, ...]] = Counter()
    for group in (each for each in reversed(grouped(history.runs)) if each.stage == "run"):
        kinds = [
            (*group.settings, group.runs[-1].options.get("toolchain")),
            *{x for run in group.runs for x in run.tags},
        ]
        seen.update(own := [(kind, *pair) for kind in kinds for pair in group.scope.case_target_pairs])
        cases = {case for each in own if seen[each] <= NEWEST_KEPT for case in each[1:2]}
        for run in group.runs if cases else ():
            with suppress(DamagedRun):
                needed.update(build for case, builds in run.builds().items() if case in cases for build in builds)
    return list(kept_builds.unneeded_files(store, needed))
