"""One side of a comparison: a run, several that read as one, or a `stats.csv`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tpu_bench.errors import InputError, Location, counted, short_path, suggestion
from tpu_bench.results.history import RUN_FILE, RUNS_FOLDER, DamagedRun, Run, runs_in, skip
from tpu_bench.results.record import OK, SKIPPED, STATS, Record
from tpu_bench.results.stats_file import read_records

LATEST, PREVIOUS = "latest", "previous"
MOST_RUNS_BACK = 50  # that `previous` looks through


class NoEarlierRun(InputError):
    pass


@dataclass(frozen=True)
class Side:
    label: str
    records: Sequence[Record]
    runs: Sequence[Run] = ()  # none for a CSV

    @classmethod
    def of(cls, label: str, runs: Iterable[Run]) -> Side:
        """A later run's rows replace an earlier one's."""
        rows: dict[tuple[object, ...], list[Record]] = {}
        whole = []
        for run in runs:
            try:
                own: dict[tuple[object, ...], list[Record]] = {}
                for record in run.records("hits"):
                    own.setdefault((*record.place, record.shape), []).append(record)
            except DamagedRun as error:
                skip(error)
                continue
            whole.append(run)
            # A row that failed may not know its shape, so it stands for the case's rows of any.
            measured = {key[:-1] for key in own}
            shapeless = {key[:-1] for key in own if not key[-1]}
            stays = (key for key in rows if key[:-1] not in shapeless and (key[-1] or key[:-1] not in measured))
            if run.interrupted:  # what it never got to is no news
                own = {key: each for key, each in own.items() if each[0].status != SKIPPED or key not in rows}
                rows |= own
            else:
                rows = {key: rows[key] for key in stays} | own
        if not whole:
            raise InputError(f"{label} has no run that can be read")
        return cls(label, [record for each in rows.values() for record in each], whole)

    def was_to_measure(self, record: Record, any_target: bool = False) -> bool:
        """Whether a row of another side lies within this one's selection, as far as that is known."""
        if not self.runs:
            targets = {row.target.lower() for row in self.records}
            return record.table == STATS and (
                any_target or not record.target or record.target.lower() in targets or "" in targets
            )
        return any(
            (run.stage == "precision") == record.is_accuracy
            and (any_target or not record.target or record.target.lower() in map(str.lower, run.scope.targets))
            and run.scope.covers(record.case)
            and not run.completes  # which takes only the shapes and targets that failed
            for run in self.runs
        )


class History:
    def __init__(self, outdir: Callable[[], Path]) -> None:
        """`outdir` is asked only when needed, so that two files can be compared outside any zoo."""
        self._outdir = outdir
        self._runs: list[Run] | None = None

    @property
    def runs(self) -> list[Run]:
        if self._runs is None:
            self._runs = runs_in(self._outdir() / RUNS_FOLDER)
        return self._runs

    def side(self, name: str, other: Side | None = None) -> Side:
        """`other` is the side that `previous` comes before."""
        if name == LATEST:
            return self._newest(self.runs, f"there is no run in {short_path(self._outdir())} yet")
        if name == PREVIOUS:
            return self.before(other if other and other.runs else self.side(LATEST))
        path = Path(name).expanduser()
        if "/" not in name and not path.is_file() and not (path / RUN_FILE).exists():
            if named := [run for run in self.runs if name in (run.id, run.folder.name) or name in run.tags]:
                return Side.of(name, named)
            if not path.exists():
                known = [LATEST, PREVIOUS, *(word for run in self.runs for word in (run.id, *run.tags))]
                raise InputError(f"{name!r} is no run, tag, folder or file{suggestion(name, known, cutoff=0.5)}")
        if not path.is_dir():
            return Side(short_path(path), read_records(path)) if path.name != RUN_FILE else _in_folder(path.parent)
        return _in_folder(path)

    def around(self, side: Side) -> list[Run]:
        """Return the history that a side's runs are part of, which is the folder that they lie in."""
        folders = {run.folder.parent for run in side.runs if run.folder.parent.name == RUNS_FOLDER}
        if self._runs is not None and folders <= {self._outdir() / RUNS_FOLDER}:
            return self._runs
        return sorted((run for folder in folders for run in runs_in(folder)), key=lambda run: run.started)

    def before(self, side: Side) -> Side:
        """Return each case's last result before a side's runs, from runs of the same stage and targets."""
        earlier = [
            each for each in self.around(side) if not each.interrupted and each.id not in (run.id for run in side.runs)
        ]
        has_result = {record.case for record in side.records if record.status == OK}
        records: list[Record] = []
        used: dict[str, Run] = {}
        for kind in dict.fromkeys(run.kind for run in side.runs):
            own = [run for run in side.runs if run.kind == kind]
            start = min(run.completes or run.started for run in own)
            alike = [each for each in earlier if each.kind == kind and each.started < start]
            for each, rows in _last_results(own, alike[-MOST_RUNS_BACK:], has_result):
                used[each.id] = each
                records += rows
        if not used:
            raise NoEarlierRun(f"there is no run of the same stage and target before {side.label}")
        runs = sorted(used.values(), key=lambda run: run.started)
        return Side(_label(runs), records, runs)

    def newest_of_each_stage(self) -> Side:
        stages = dict.fromkeys(run.stage for run in self.runs)
        sides = [self._newest([run for run in self.runs if run.stage == stage], "") for stage in stages] or [
            self.side(LATEST)
        ]
        runs = sorted((run for side in sides for run in side.runs), key=lambda run: run.started)
        return Side.of(_label(runs), runs)

    def _newest(self, runs: Sequence[Run], lament: str) -> Side:
        for run in reversed(runs):
            with suppress(InputError):  # it is damaged, which has been said
                last = Side.of(run.id, [run])
                parts = [each for each in runs if run.completes and run.completes in (each.started, each.completes)]
                return Side.of(_label(parts), parts) if parts else last
        raise NoEarlierRun(lament or "no run can be read")


def _last_results(own: list[Run], alike: list[Run], has_result: set[str]) -> Iterator[tuple[Run, list[Record]]]:
    """A run of only some cases, or a night on which one failed, must not leave a case with nothing to compare with."""
    wanted = {case for run in own for case in run.scope.cases}
    wants_whole = any(run.scope.left_out is not None for run in own)  # to show the cases that have left the zoo
    done: set[str] = set()
    for each in reversed(alike):
        takes_all = wants_whole and each.scope.left_out is not None
        if takes_all or not wanted.isdisjoint(each.scope.cases):
            with suppress(InputError):  # it is damaged, which has been said
                rows = Side.of(each.id, [each]).records
                failed = has_result - {row.case for row in rows if row.status == OK}
                rows = [
                    row
                    for row in rows
                    if row.case not in done and row.case not in failed and (takes_all or not done or row.case in wanted)
                ]
                done |= {row.case for row in rows}
                wanted, wants_whole = wanted - done, wants_whole and not takes_all
                yield each, rows


def _label(runs: Sequence[Run]) -> str:
    return " + ".join(run.id for run in runs) if len(runs) < 3 else counted(len(runs), "run")


def _in_folder(folder: Path) -> Side:
    label = short_path(folder)
    if (folder / RUN_FILE).exists():
        return Side.of(label, [Run.open(folder)])
    if runs := runs_in(folder / RUNS_FOLDER):  # an outdir stands for how things are there now
        newest = {run.kind: run.completes or run.started for run in runs}
        return Side.of(label, [run for run in runs if run.started >= newest[run.kind]])
    if (folder / f"{STATS}.csv").exists():
        return Side(label, read_records(folder / f"{STATS}.csv"))
    if runs := runs_in(folder):
        return Side.of(label, runs)
    raise InputError("this folder holds no run and no stats.csv", Location(str(folder)))
