"""Works out each row's accepted result, from the zoo's acceptances and from the files that runs leave beside them.

Those files are only ever added, and have names of their own, so the histories of several shards merge by copying.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from tpu_bench.errors import short_path
from tpu_bench.pipeline.accepted.acceptance_file import Acceptance, AcceptedRow, as_written, read_acceptances
from tpu_bench.results.group_results import GroupResults, read_group
from tpu_bench.results.groups import RunGroup, grouped
from tpu_bench.results.history import ACCEPTED, History
from tpu_bench.results.owed import Baseline
from tpu_bench.results.record import OK, Record, RowKey
from tpu_bench.results.run import RUNS_FOLDER, Run, decode_file, encode
from tpu_bench.system.files import atomic_write

_TOOLCHAIN = "--toolchain "


class Gain(msgspec.Struct):
    """An improvement that one run has seen, and that the next has to confirm."""

    row: Record
    changes: dict[str, float]  # by metric
    run: str


class Entry(msgspec.Struct, omit_defaults=True):
    row: Record  # not `ok` if the row is accepted as gone
    run: str
    flags: list[str] = []  # see `flags_of`
    trial: list[str] = []  # see `trial_of`
    under: str = ""  # the acceptance that it lasts as long as
    is_first: bool = False  # it was adopted as new, and so replaces nothing
    gain: Gain | None = None


class _File(msgspec.Struct):
    version: Literal[1]
    entries: list[Entry]


class _Place(NamedTuple):
    key: RowKey
    flags: tuple[str, ...]


def flags_of(group: RunGroup) -> list[str]:
    """Return the settings under which a row means something else, such as `--limit 50`."""
    return [text for text in group.settings if not text.startswith("--set ")]


def trial_of(group: RunGroup) -> list[str]:
    """Return what may make a run an experiment. What such a run adopts binds only the runs that have the same."""
    last = group.runs[-1]
    toolchain = [_TOOLCHAIN + last.options["toolchain"]] if "toolchain" in last.options else []
    is_dirty = (last.about.get("commit") or "").endswith("-dirty")
    return [*(f"--set {key}" for key in sorted(group.keys_set)), *toolchain, *["uncommitted changes"] * is_dirty]


def without_samples(row: Record) -> Record:
    return replace(row, samples=(), curves={})


def add_entries(outdir: Path, entries: Sequence[Entry]) -> None:
    """The outdir must be locked. The number gives the order."""
    if entries:
        folder = outdir / RUNS_FOLDER
        numbers = [int(part) for file in _files([folder]) if (part := file.name.split("-")[1]).isdecimal()]
        with atomic_write(folder / f"{ACCEPTED}-{max(numbers, default=0) + 1:06}-{os.urandom(4).hex()}.json") as file:
            file.write_bytes(encode(_File(1, list(entries))))


def _files(folders: Iterable[Path]) -> list[Path]:
    return sorted({file for folder in folders for file in folder.glob(f"{ACCEPTED}-*-*.json")}, key=lambda x: x.name)


class Ledger:
    def __init__(self, history: History, beside: Sequence[Run] = (), before: Sequence[Run] = ()) -> None:
        """The histories that the runs `beside` lie in count too. Only results from `before` some runs may be wanted."""
        self._history = history
        self._records = cache(self._records_of)
        self._acceptances: dict[_Place, list[tuple[Acceptance, AcceptedRow]]] = defaultdict(list)
        rows = [(each, row) for each in read_acceptances(history.acceptances) for row in each.rows]
        for acceptance, row in sorted(rows, key=lambda pair: (pair[1].run, pair[0].day, len(pair[0].file.name))):
            self._acceptances[_Place(row.new.key, tuple(row.flags))].append((acceptance, row))

        self._entries: dict[_Place, dict[frozenset[str], Entry]] = defaultdict(dict)
        self.superseded: list[Entry] = []  # by an acceptance, and so in force again once that ends
        files = _files({history.folder.absolute(), *(run.folder.parent.absolute() for run in beside)})
        entries = [entry for file in files for entry in decode_file(file, _File).entries]
        entries = [entry for entry in entries if all(entry.run < run.id for run in before)]
        for entry in [*sorted((x for x in entries if x.is_first), key=lambda x: x.run), *entries]:
            place = _Place(entry.row.key, tuple(entry.flags))
            if entry.under != (((current := self._in_force(place)) and current.id) or ""):
                self.superseded += [entry] * (not entry.under)
            elif not entry.is_first or frozenset(entry.trial) not in self._entries[place]:
                self._entries[place][frozenset(entry.trial)] = entry

    def entries(self) -> Iterator[Entry]:
        return (entry for place in {*self._entries, *self._acceptances} for entry in self._candidates(place))

    def entry(self, key: RowKey, group: RunGroup) -> Entry | None:
        """Return what a group's row is held to. With --limit, that may be a whole run's result."""
        flags, trial = flags_of(group), set(trial_of(group))
        for each in (flags, [flag for flag in flags if flag not in group.flags]):
            if candidates := self._candidates(_Place(key, tuple(each))):
                own = [entry for entry in candidates if trial.issuperset(entry.trial)]
                return max(own, key=lambda entry: len(entry.trial), default=candidates[0])
        return None

    def baseline(self, new: GroupResults) -> Baseline:
        baseline, trial = Baseline(ACCEPTED, adopts=True), set(trial_of(new.group)) if new.runs else set()
        planned = {row.key for row in new.records}  # a step may fill in its row's shape
        for key in dict.fromkeys(place.key for place in (*self._entries, *self._acceptances)):
            entry = self.entry(key, new.group) if new.runs else None
            if (
                not entry
                or entry.row.stage != new.stage
                or not new.scope.covers(key.case, key.target, entry.row.config)
            ):
                continue
            is_an_experiments = any(not each.startswith(_TOOLCHAIN) for each in set(entry.trial) - trial)
            is_planned = not planned.isdisjoint((key, key._replace(shape="")))
            baseline.rows += [entry.row] if entry.row.status == OK and (is_planned or not is_an_experiments) else []
            baseline.notes += self._notes(_Place(key, tuple(entry.flags)))
        baseline.notes = list(dict.fromkeys(baseline.notes))
        return baseline

    def _in_force(self, place: _Place) -> AcceptedRow | None:
        return next((row for each, row in self._acceptances.get(place, [])[::-1] if not each.has_expired()), None)

    def _candidates(self, place: _Place) -> list[Entry]:
        found = list(self._entries.get(place, {}).values())
        if row := self._in_force(place):
            has_its_own = any(not entry.trial for entry in found)
            return found if has_its_own else [Entry(self._whole(row), row.run, list(row.flags), under=row.id), *found]
        # In a new outdir, only an expired acceptance still knows what the row used to be.
        expired = [row for _, row in self._acceptances.get(place, ()) if row.old]
        return found or [Entry(row.old, row.run, list(row.flags)) for row in expired[:1] if row.old]

    def _whole(self, row: AcceptedRow) -> Record:
        """Return the row with its samples, if the history has its run and nobody has edited the values."""
        whole = self._records(row.run).get(row.new.key)
        is_same = whole and row.new.status == OK and as_written(whole, list(row.new.metrics)).metrics == row.new.metrics
        return without_samples(whole) if whole and is_same else row.new

    def _records_of(self, run: str) -> dict[RowKey, Record]:
        groups = (group for group in grouped(self._history.runs) if any(each.id == run for each in group.runs))
        return {row.key: row for group in groups for row in read_group(group).records}

    def _notes(self, place: _Place) -> Iterator[str]:
        for acceptance, _ in self._acceptances.get(place, [])[-1:]:
            if acceptance.has_expired():
                yield f"{short_path(acceptance.file)} expired after {acceptance.until}: {acceptance.why}"
