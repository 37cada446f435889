"""The one comparison that a report shows, for runs that each made their own, or none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from tpu_bench.errors import InputError, counted
from tpu_bench.results.comparison import VERDICTS, Comparison, Rules, compare
from tpu_bench.results.lookup import PREVIOUS, History, NoEarlierRun
from tpu_bench.results.sides import Side


def one_comparison(
    history: History, side: Side, baseline: str | None, rules: Rules, stored: Mapping[str, Comparison | None]
) -> Comparison | None:
    """`stored` holds each run's own, by its id."""
    if baseline:
        return compare(history.side(baseline, side), side, rules)
    parts = [each for each in stored.values() if each]
    if parts:
        rules = _as_they_were(rules, parts)
    # A shard saw only its own outdir's history, and its cases may have been in another shard last time.
    anew = {run.kind for run in side.runs if run.shard and run.about.get("baseline") == PREVIOUS and len(side.runs) > 1}
    kept = [(run.kind, part) for run in side.runs if (part := stored[run.id]) and run.kind not in anew]
    compared, parts = dict(kept), [part for _, part in kept]
    rest = [run for run in side.runs if not stored[run.id] or run.kind in anew]
    for run in rest:
        if run.kind in compared and not run.interrupted and run.trend():
            raise InputError(
                f"{run.id} was not compared with {compared[run.kind].old} as the others were; give --baseline"
            )
    if rest := [run for run in rest if run.kind not in compared]:
        with suppress(NoEarlierRun):
            new = replace(Side.of(side.label, rest), missing={}) if parts else side
            parts.append(compare(history.side(PREVIOUS, new), new, rules))
    return _joined(parts, side.label, rules.strict) if parts else None


def _as_they_were(rules: Rules, parts: Sequence[Comparison]) -> Rules:
    asked = replace(rules, strict=False, partial=False)
    if asked not in (Rules(), *(replace(part.rules, strict=False) for part in parts)):
        raise InputError(
            f"this run was compared with {parts[-1].old} by other rules; give --baseline to compare it anew"
        )
    is_strict = rules.strict or any(part.rules.strict for part in parts)
    return replace(parts[-1].rules, strict=is_strict, partial=rules.partial)


def _joined(parts: Sequence[Comparison], label: str, is_strict: bool) -> Comparison:
    """As with the rows, a later run's replace an earlier one's."""
    last = {(change.table, change.row): part for part in parts for change in part.changes}
    changes = [change for part in parts for change in part.changes if last[change.table, change.row] is part]
    warnings: Counter[str] = Counter()
    for rows, _, text in (warning.partition(": ") for part in parts for warning in part.warnings):
        warnings[text] += int("".join(filter(str.isdecimal, rows)) or 1)
    return Comparison(
        " + ".join(dict.fromkeys(part.old for part in parts)),
        label,
        replace(parts[-1].rules, strict=is_strict),
        sorted(changes, key=lambda change: VERDICTS.index(change.verdict)),
        [f"{counted(rows, 'row')}: {text}" for text, rows in warnings.items()],
    )
