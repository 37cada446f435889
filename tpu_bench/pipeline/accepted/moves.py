"""What moves a row's accepted result, and where a row's moves lead."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Final, Literal, NamedTuple

import msgspec

from tpu_bench.pipeline.accepted.acceptance_file import AcceptedRow
from tpu_bench.results.metrics import LOWER, direction
from tpu_bench.results.record import OK, Record

FIRST: Final = "first"  # a row that had no accepted result
GAIN: Final = "gain"  # metrics that are new, or whose improvement has been confirmed
SEEN: Final = "seen"  # improvements that the next run has to confirm; with none, the end of those
WHOLE: Final = "whole"  # all of a row that an acceptance names, for when its run has been deleted
_NOTICEABLE = 0.02


class Entry(msgspec.Struct, omit_defaults=True):
    kind: Literal["first", "gain", "seen", "whole"]
    row: Record
    run: str
    flags: list[str] = []  # under which a row means something else, such as `--limit 50`
    trial: dict[str, str | None] = {}  # see `experiments.py`
    under: list[str] = []  # the first result and the acceptances that it builds on
    changes: dict[str, float] = {}  # by metric


class Decision(NamedTuple):
    """One row of an acceptance."""

    id: str
    written: AcceptedRow
    whole: Record
    has_expired: bool


@dataclass
class Held:
    """A row's accepted result."""

    row: Record | None = None  # not `ok` if the row is accepted as gone
    under: list[str] = field(default_factory=list)

    @property
    def is_measured(self) -> bool:
        return bool(self.row and self.row.status == OK)


def replay(entries: Sequence[Entry], decisions: Sequence[Decision]) -> Held:
    """Each entry takes effect after the last acceptance that it knew, so any other acceptance wins over it."""
    places = {each.id: place for place, each in enumerate(decisions, 1) if not each.has_expired}
    held = Held()
    for place, decision in enumerate([None, *decisions]):
        if decision and not decision.has_expired:
            held = Held(_accepted(held, decision), [*held.under, decision.id])
        own = [x for x in entries if max((places.get(each, 0) for each in x.under), default=0) == place]
        first = min((x for x in own if x.kind == FIRST), key=lambda x: (len(x.trial), x.run), default=None)
        if first and not held.is_measured:
            held = Held(first.row, [*held.under, first.run])
        elif not place and decisions and decisions[0].has_expired:
            held.row = decisions[0].written.old  # in a new outdir, nothing else knows what the row used to be
        for gain in (x for x in own if x.kind == GAIN and held.is_measured):
            assert held.row
            # With its acceptance gone, a gain may be worse than what the row is held to again.
            stands = set(gain.under) <= set(held.under)
            held.row = moved(
                held.row, gain.row, [x for x in gain.changes if stands or _is_better(gain.row, held.row, x)]
            )
    return held


def moved(old: Record, new: Record, names: Collection[str]) -> Record:
    """The other metrics stay where they were, or their drift would be forgiven."""
    metrics = {name: new.metrics[name] for name in names}
    if new.main_metric not in names:
        return _storing(replace(old, metrics={**old.metrics, **metrics}), {*old.stored_metrics, *names})
    kept = {name: x for name, x in old.metrics.items() if x.value is not None and name != "samples"}
    worse = {name for name in kept.keys() - metrics.keys() if _is_better(old, new, name, by=_NOTICEABLE)}
    return _storing(replace(new, metrics={**new.metrics, **kept, **metrics}), worse)


def _storing(row: Record, names: Collection[str]) -> Record:
    return replace(row, build={**row.build, "stored": ",".join(sorted(names))}) if row.build and names else row


def _accepted(held: Held, decision: Decision) -> Record:
    written, whole = decision.written, decision.whole
    if written.new.status != OK:
        return written.new
    base = held.row if held.row and held.is_measured else replace(written.new, metrics={})
    same = {name: x for name, x in written.new.metrics.items() if name in written.same and base.value(name) is None}
    lost = (written.old.metrics.keys() if written.old else set()) - written.new.metrics.keys()
    row = moved(replace(base, metrics={**base.metrics, **same}), whole, written.moved)
    metrics = {name: x for name, x in row.metrics.items() if name not in lost}
    samples = {name: x for name, x in written.new.metrics.items() if name == "samples"}
    return replace(row, metrics=metrics | {name: x for name, x in samples.items() if name not in metrics})


def _is_better(one: Record, other: Record, name: str, by: float = 0) -> bool:
    ours, theirs = one.value(name), other.value(name)
    if ours is None or theirs is None:
        return theirs is None
    gain = theirs - ours if direction(one.table, name, one.metrics[name]) == LOWER else ours - theirs
    return gain > by * abs(ours)
