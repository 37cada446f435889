"""What a run with `--baseline accepted` moves by itself: new rows, new metrics, and confirmed improvements."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from msgspec import structs

from tpu_bench.errors import counted, note
from tpu_bench.pipeline.accepted.ledger import Entry, Gain, Ledger, add_entries, flags_of, trial_of, without_samples
from tpu_bench.pipeline.baselines import failed_rows
from tpu_bench.results.group_results import GroupResults
from tpu_bench.results.history import History
from tpu_bench.results.outcomes import IMPROVEMENT, NEW, SAME, Change
from tpu_bench.results.record import OK, Record
from tpu_bench.verdict.judgements import Verdict
from tpu_bench.verdict.pairing import pair_up


def changes_by_row(verdict: Verdict) -> dict[int, list[Change]]:
    """By the `id` of the new row, or of the old one if that has vanished."""
    found: dict[int, list[Change]] = defaultdict(list)
    for each in verdict.judgements:
        found[id(each.row)] += [each.detail] if isinstance(each.detail, Change) else []
    return found


def metric_of(change: Change) -> str:
    """A timing that has samples is judged by its median."""
    return "time" if change.interval else change.metric


def adopt(results: GroupResults, verdict: Verdict, history: History) -> None:
    if not results.baseline or not results.baseline.adopts or results.unfinished or results.damage:
        return
    ledger, group, run = Ledger(history), results.group, results.runs[0].id
    failed, changes = set(map(id, failed_rows(verdict, results))), changes_by_row(verdict)
    flags, trial = flags_of(group), trial_of(group)
    entries, adopted, confirmed = [], 0, 0
    for old, new in pair_up(results.baseline.rows, results.records, any_target=False):
        if not new or new.status != OK:
            continue
        entry, is_sound = ledger.entry((old or new).key, group), id(new) not in failed
        if not old and is_sound and not (entry and entry.row.status == OK):
            under = entry.under if entry else ""
            entries.append(Entry(without_samples(new), run, flags, trial, under, is_first=not entry))
            adopted += 1
        elif old and entry and entry.row.metrics == old.metrics and entry.flags == flags:
            entry = entry if entry.trial == trial else structs.replace(entry, trial=trial, gain=None)
            if (later := _after(entry, without_samples(new), changes[id(new)] * is_sound, run)) != entry:
                entries.append(structs.replace(later, is_first=False))
                confirmed += later.run != entry.run
    add_entries(history.folder.parent, entries)
    if adopted:
        note(f"{counted(adopted, 'row')} had no accepted result, and got this run's")
    if confirmed:
        note(f"two runs in a row have confirmed the improvement of {counted(confirmed, 'row')}, which is now accepted")


def _after(entry: Entry, new: Record, changes: Sequence[Change], run: str) -> Entry:
    if entry.gain and entry.gain.run == run:  # a rerun confirms nothing
        return entry
    if not changes or new.key != entry.row.key or any(x.verdict not in (SAME, IMPROVEMENT, NEW) for x in changes):
        return structs.replace(entry, gain=None)
    added = {x.metric: new.metrics[x.metric] for x in changes if x.verdict == NEW}
    row = replace(entry.row, metrics={**entry.row.metrics, **added})
    gains = {metric_of(x): abs(x.change or 0) for x in changes if x.verdict == IMPROVEMENT}
    if not entry.gain or not (twice := sorted(gains.keys() & entry.gain.changes)):
        return structs.replace(entry, row=row, gain=Gain(new, gains, run) if gains else None)
    # The smaller gain of the two, or a lucky night would set the bar.
    lesser = new if gains[twice[0]] <= entry.gain.changes[twice[0]] else entry.gain.row
    others = {metric_of(x) for x in changes}.difference(twice)
    return structs.replace(entry, row=_moved(row, lesser, twice, others), run=run, gain=None)


def _moved(old: Record, new: Record, improved: Collection[str], others: Collection[str]) -> Record:
    """The other metrics stay where they were, or their drift would be forgiven."""
    if new.main_metric in improved:
        return replace(new, metrics={**new.metrics, **{x: old.metrics[x] for x in others if x in old.metrics}})
    return replace(old, metrics={**old.metrics, **{x: new.metrics[x] for x in improved}})
