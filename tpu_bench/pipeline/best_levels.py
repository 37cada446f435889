"""What each row used to be. `previous` forgives a regression on its second night, and never sees a slow drift."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from tpu_bench.results.group_results import GroupResults
from tpu_bench.results.groups import RunGroup
from tpu_bench.results.metrics import LOWER, Metric, direction
from tpu_bench.results.run import DamagedRun

MOST_GROUPS_BACK = 365
_HELD = 3  # runs in a row, so that one lucky night is no level


def best_levels(earlier: Sequence[RunGroup], new: GroupResults) -> dict[str, tuple[float, str]]:
    """Return, by series, the best value that it has held, and a run that had it. A first run counts as held."""
    pairs, points = new.scope.case_target_pairs, defaultdict[str, list[tuple[float, str]]](list)
    alike = [x for x in earlier if x.stage == new.stage and not pairs.isdisjoint(x.scope.case_target_pairs)]
    for group in [x for x in alike if not new.runs or x.keys_set <= new.group.keys_set][-MOST_GROUPS_BACK:]:
        with suppress(DamagedRun):
            for series, value in {x: y for run in group.runs for x, y in run.trend().items()}.items():
                points[series].append((value, group.runs[0].id))
    levels = {}
    for series, own in points.items():
        table, _, metric, *_ = series.split("|")
        best, worst = (min, max) if direction(table, metric, Metric(None)) == LOWER else (max, min)
        if direction(table, metric, Metric(None)):
            levels[series] = best(worst(own[max(0, end - _HELD) : end]) for end in range(1, len(own) + 1))
    return levels
