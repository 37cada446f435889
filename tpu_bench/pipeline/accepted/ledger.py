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
from tpu_bench.pipeline.accepted.experiments import Setup, has_all, setup_of, trial_of, usual_setup
from tpu_bench.pipeline.accepted.moves import FIRST, GAIN, SEEN, WHOLE, Decision, Entry, Held, replay
from tpu_bench.results.group_results import GroupResults, read_group
from tpu_bench.results.groups import RunGroup, grouped
from tpu_bench.results.history import ACCEPTED, History
from tpu_bench.results.owed import Baseline
from tpu_bench.results.record import Record, RowKey
from tpu_bench.results.run import Run, decode_file, encode
from tpu_bench.system.files import atomic_write


class _File(msgspec.Struct):
    version: Literal[1]
    entries: list[Entry]
    usual: dict[str, dict[str, str | None]] = {}  # by stage: how its nightly run is started from now on


class _Place(NamedTuple):
    key: RowKey
    flags: tuple[str, ...]


def flags_of(group: RunGroup) -> list[str]:
    """Return the settings under which a row means something else, such as `--limit 50`."""
    return [text for text in group.settings if not text.startswith("--set ")]


def without_samples(row: Record) -> Record:
    return replace(row, samples=(), curves={})


def _files(folders: Iterable[Path]) -> list[Path]:
    return sorted({file for folder in folders for file in folder.glob(f"{ACCEPTED}-*-*.json")}, key=lambda x: x.name)


class Ledger:
    def __init__(self, history: History, beside: Sequence[Run] = (), before: Sequence[Run] = ()) -> None:
        """The histories that the runs `beside` lie in count too. Only results from `before` some runs may be wanted."""
        self._history, self._records = history, cache(self._records_of)
        self.acceptances = read_acceptances(history.acceptances)
        self._accepted: dict[_Place, list[tuple[Acceptance, AcceptedRow]]] = defaultdict(list)
        rows = [(each, row) for each in self.acceptances for row in each.rows]
        for acceptance, row in sorted(rows, key=lambda pair: (pair[0].day, pair[0].number, pair[1].run)):
            self._accepted[_Place(row.new.key, tuple(row.flags))].append((acceptance, row))

        self._entries: dict[_Place, list[Entry]] = defaultdict(list)
        self._usual: dict[str, Setup] = {}
        for file in _files({history.folder.absolute(), *(run.folder.parent.absolute() for run in beside)}):
            content = decode_file(file, _File)
            for stage, usual in content.usual.items():
                self._make_usual(stage, usual)
            for entry in (x for x in content.entries if all(x.run < run.id for run in before)):
                self._entries[_Place(entry.row.key, tuple(entry.flags))].append(entry)

    def trial(self, group: RunGroup) -> dict[str, str | None]:
        """Return what makes a group an experiment. The first of a stage is none."""
        setup = setup_of(group.runs[-1])
        return trial_of(setup, self._usual.get(group.stage, setup))

    def add(self, entries: Sequence[Entry], after: RunGroup | None = None) -> None:
        """The outdir must be locked. `after` a group, the usual way to start its stage may have changed."""
        usual = {}
        if after:
            runs = (x for x in self._history.runs if x.stage == after.stage and x.about.get("baseline") == ACCEPTED)
            found = usual_setup(self._usual.get(after.stage, setup_of(after.runs[-1])), runs)
            usual = {after.stage: found} if found != self._usual.get(after.stage) else {}
        if entries or usual:
            folder = self._history.folder
            numbers = [int(part) for file in _files([folder]) if (part := file.name.split("-")[1]).isdecimal()]
            name = f"{ACCEPTED}-{max(numbers, default=0) + 1:06}-{os.urandom(4).hex()}.json"
            with atomic_write(folder / name) as file:
                file.write_bytes(encode(_File(1, list(entries), usual)))

    def held(self, key: RowKey, group: RunGroup) -> Held:
        """Return what the runs like a group's have accepted for a row."""
        return self._held(_Place(key, tuple(flags_of(group))), setup_of(group.runs[-1]))

    def seen(self, key: RowKey, group: RunGroup) -> Entry | None:
        """Return the improvement that the last run like this group saw, if none has confirmed it yet."""
        trial, entries = self.trial(group), self._entries.get(_Place(key, tuple(flags_of(group))), [])
        last = next((x for x in reversed(entries) if x.kind == SEEN and x.trial == trial), None)
        return last if last and last.changes else None

    def baseline(self, new: GroupResults) -> Baseline:
        baseline = Baseline(ACCEPTED, adopts=True)
        if not new.runs:
            return baseline
        group, planned = new.group, {row.key for row in new.records}
        setup, is_experiment, flags = setup_of(group.runs[-1]), bool(self.trial(group)), flags_of(group)
        for key in dict.fromkeys(place.key for place in (*self._entries, *self._accepted)):
            # With --limit, a row may be held to a whole run's result.
            places = [_Place(key, tuple(x)) for x in (flags, [flag for flag in flags if flag not in group.flags])]
            # An experiment is held to another one's rather than to nothing. A step may fill in its row's shape.
            may_borrow = is_experiment and not planned.isdisjoint((key, key._replace(shape="")))
            found = ((self._held(x, y), x) for y in (setup, None)[: 1 + may_borrow] for x in places)
            held, place = next((each for each in found if each[0].row), (Held(), places[0]))
            if (row := held.row) and row.stage == new.stage and new.scope.covers(key.case, key.target, row.config):
                baseline.rows += [row] * held.is_measured
                baseline.notes += self._notes(place)
        baseline.notes = list(dict.fromkeys(baseline.notes))
        return baseline

    def rows_in_use(self) -> Iterator[Record]:
        """Yield each row that is accepted, or would be if an improvement were confirmed or an acceptance ended."""
        for place in {*self._entries, *self._accepted}:
            entries, decisions = self._entries.get(place, []), self._decisions(place)
            lasting = [
                x for x, (each, _) in zip(decisions, self._accepted.get(place, []), strict=True) if not each.until
            ]
            for trial in map(dict, {(), *(tuple(x.trial.items()) for x in entries)}):
                own = [x for x in entries if has_all(trial, x.trial)]
                yield from filter(None, (replay(own, each).row for each in (decisions, decisions[:-1], lasting)))
            yield from (x.row for x in {str(x.trial): x for x in entries if x.kind == SEEN}.values() if x.changes)

    def _make_usual(self, stage: str, usual: Setup) -> None:
        """What the runs of this kind have moved so far now binds all. Their first result replaces no other."""
        self._usual[stage] = usual
        for entries in self._entries.values():
            has_a_first = any(x.kind == FIRST and not x.trial for x in entries)
            for entry in (x for x in entries if x.row.stage == stage and not (x.kind == FIRST and has_a_first)):
                entry.trial = {} if has_all(usual, entry.trial) else entry.trial

    def _held(self, place: _Place, setup: Setup | None) -> Held:
        entries = (x for x in self._entries.get(place, ()) if x.kind in (FIRST, GAIN))
        return replay([x for x in entries if setup is None or has_all(setup, x.trial)], self._decisions(place))

    def _decisions(self, place: _Place) -> list[Decision]:
        accepted = self._accepted.get(place, ())
        return [Decision(x.id_of(row), row, self._whole(place, row), x.has_expired()) for x, row in accepted]

    def _whole(self, place: _Place, row: AcceptedRow) -> Record:
        """Return the row with its samples, if we have its run and nobody has edited the values."""
        kept = (x.row for x in self._entries.get(place, ()) if x.kind == WHOLE and x.run == row.run)
        whole = next(kept, None) or (row.moved and self._records(row.run).get(row.new.key))
        if not whole or any(as_written(whole, row.moved).value(x) != row.new.value(x) for x in row.moved):
            return row.new
        return without_samples(whole)

    def _records_of(self, run: str) -> dict[RowKey, Record]:
        groups = (group for group in grouped(self._history.runs) if any(each.id == run for each in group.runs))
        return {row.key: row for group in groups for row in read_group(group).records}

    def _notes(self, place: _Place) -> Iterator[str]:
        """An acceptance that has expired is named until a later one has replaced all its values."""
        replaced: set[str] = set()
        for acceptance, row in reversed(self._accepted.get(place, [])):
            if acceptance.has_expired() and not (replaced and replaced.issuperset(row.moved)):
                yield f"{short_path(acceptance.file)} expired after {acceptance.until}: {acceptance.why}"
            replaced.update(row.moved)
