"""Finds the side that a user names: a run, a tag, `previous`, a folder or a `stats.csv`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tpu_bench.errors import InputError, Location, counted, short_path, suggestion
from tpu_bench.results.history import RUN_FILE, RUNS_FOLDER, Run, runs_in
from tpu_bench.results.record import OK, STATS, Record
from tpu_bench.results.shards import with_its_parts
from tpu_bench.results.sides import Side
from tpu_bench.results.stats_file import read_records

LATEST, PREVIOUS = "latest", "previous"
MOST_RUNS_BACK = 50  # that `previous` looks through
_MOST_FOLDERS_DOWN = 3


class NoEarlierRun(InputError):
    pass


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

    def joined(self, names: Sequence[str]) -> Side:
        """Return several shards, or stages, as one side."""
        sides = [self.side(name) for name in names]
        if len(sides) == 1:
            return sides[0]
        if csv := next((side for side in sides if not side.runs), None):
            raise InputError(f"{csv.label} is a table, and only runs can be read as one")
        runs = {run.id: run for side in sides for run in side.runs}.values()
        label = " + ".join(side.label for side in sides) if len(sides) < 4 else counted(len(sides), "part")
        return Side.of(label, sorted(runs, key=lambda run: run.started))

    def durations(self, name: str) -> dict[str, float]:
        """Return the seconds that a run's steps took, by their folder in the outdir."""
        if name in (LATEST, PREVIOUS):
            raise InputError(f"--balance-by: `{name}` is another run for each shard; name one by its id or folder")
        steps: dict[str, float] = {}
        for run in self.side(name).runs:
            timelines = run.part("steps")["timelines"].values()
            steps |= {span["step"]: span["seconds"] for spans in timelines for span in spans}
        if not steps:
            raise InputError(f"--balance-by: {name} holds no durations; name a run in which steps ran")
        seconds: dict[str, float] = {}
        for step, taken in sorted(steps.items()):
            folder = step.partition("/")[0]
            seconds[folder] = seconds.get(folder, 0.0) + taken
        return seconds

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
            for each, rows in _last_results(own, alike[-MOST_RUNS_BACK * (own[0].shard or (1, 1))[1] :], has_result):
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
                last, parts = Side.of(run.id, [run]), with_its_parts(run, runs)
                return Side.of(_label(parts), parts) if len(parts) > 1 else last
        raise NoEarlierRun(lament or "no run can be read")


def _last_results(own: list[Run], alike: list[Run], has_result: set[str]) -> Iterator[tuple[Run, list[Record]]]:
    """A run of only some cases, or a night on which one failed, must not leave a case with nothing to compare with."""
    wanted = {case for run in own for case in run.scope.cases}
    wants_whole = any(run.scope.left_out is not None for run in own)  # to show the cases that have left the zoo
    done: set[str] = set()
    whole = [each for each in alike if wants_whole and each.scope.left_out is not None]
    last_whole = with_its_parts(whole[-1], alike) if whole and whole[-1].shard else []
    for each in reversed(alike):
        takes_all = (wants_whole and each.scope.left_out is not None) or each in last_whole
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
    if runs := _newest_in(folder / RUNS_FOLDER):
        return Side.of(label, runs)
    if (folder / f"{STATS}.csv").exists():
        return Side(label, read_records(folder / f"{STATS}.csv"))
    if runs := sorted(_gathered(folder, _MOST_FOLDERS_DOWN), key=lambda run: (run.started, run.id)):
        return Side.of(label, runs)
    raise InputError("this folder holds no run and no stats.csv", Location(str(folder)))


def _newest_in(history: Path) -> list[Run]:
    """An outdir stands for how things are there now."""
    runs = runs_in(history)
    newest = {part.id for last in {run.kind: run for run in runs}.values() for part in with_its_parts(last, runs)}
    return [run for run in runs if run.id in newest]


def _gathered(folder: Path, depth: int) -> Iterator[Run]:
    """A CI system puts each job's outdir, or its runs, in a folder of its own."""
    inner = [each for each in sorted(folder.iterdir()) if each.is_dir() and not each.name.startswith(".")]
    if any((each / RUN_FILE).exists() for each in inner):
        yield from runs_in(folder) if depth == _MOST_FOLDERS_DOWN else _newest_in(folder)
    elif depth:
        for each in [folder / RUNS_FOLDER] if folder / RUNS_FOLDER in inner else inner:
            yield from _gathered(each, depth - 1)
