"""An outdir's runs, and the side that a user names: a run, a tag, `latest`, a folder or a `stats.csv`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tpu_bench.errors import InputError, Location, counted, short_path, suggestion
from tpu_bench.results.group_results import GroupResults, read_group, table_results
from tpu_bench.results.groups import RunGroup, grouped, label_of
from tpu_bench.results.record import STATS, Record
from tpu_bench.results.replacement import holds_news
from tpu_bench.results.run import RUN_FILE, RUNS_FOLDER, Run, in_order, looks_like_a_run, open_run, runs_in
from tpu_bench.results.stats_file import read_records

LATEST, PREVIOUS, ACCEPTED = "latest", "previous", "accepted"
_MOST_FOLDERS_DOWN = 3


@dataclass(frozen=True)
class Side:
    """Several run groups read as one: for each case and target, the last that owes it counts."""

    label: str
    runs: Sequence[Run] = ()
    table: Sequence[Record] = ()  # in place of runs
    is_outdir: bool = False  # it stands for how things are there now, and not for a run
    is_accepted: bool = False  # it stands for each row's accepted result, and has no runs

    @cached_property
    def groups(self) -> list[RunGroup]:
        return grouped(self.runs)

    def read(self) -> list[GroupResults]:
        """Leave out the groups that later ones replace."""
        if self.is_accepted:
            raise InputError(f"`{ACCEPTED}` is no run, and can only be the old side")
        if not self.runs:
            return [table_results(self.label, self.table)]
        wanted, later = [], dict[object, list[RunGroup]]()
        for group in reversed(self.groups):
            # Among runs that a user has put together, those with other settings all count.
            history = group.runs[-1].folder.parent if self.is_outdir else tuple(group.settings)
            alike = later.setdefault((group.lineage, history), [])
            is_newest_of_its_kind = all(each.runs[0].kind != group.runs[0].kind for each in reversed(alike))
            is_needed = is_newest_of_its_kind and not (self.is_outdir and alike)
            wanted += [group] if is_needed or holds_news(group, alike) else []
            alike.append(group)
        return [read_group(group, self.runs) for group in reversed(wanted)]


class History:
    def __init__(self, outdir: Callable[[], Path], acceptances: Callable[[], Path] | None = None) -> None:
        """The folders are asked for only when needed, so that two files can be compared outside any zoo."""
        self._outdir, self._acceptances = outdir, acceptances
        self._runs: dict[Path, list[Run]] = {}

    @property
    def folder(self) -> Path:
        return self._outdir() / RUNS_FOLDER

    @property
    def acceptances(self) -> Path:
        return self._acceptances() if self._acceptances else self.folder

    @property
    def runs(self) -> list[Run]:
        return self._runs_in(self.folder)

    def side(self, name: str) -> Side:
        if name in (LATEST, PREVIOUS):
            groups = self.groups()
            if name == PREVIOUS:
                groups = [x for x in groups[:-1] if x.runs[0].kind == groups[-1].runs[0].kind and not x.unfinished]
            if not groups:
                raise InputError(f"there is no run of the same stage and target before {self.runs[-1].id}")
            return Side(groups[-1].label, groups[-1].runs)
        path = Path(name).expanduser()
        if "/" not in name and not path.is_file() and not (path / RUN_FILE).exists():
            if named := [run for run in self.runs if name in (run.id, run.folder.name, *run.tags)]:
                return Side(name, _with_reruns(named, self.runs))
            if name == ACCEPTED and not path.exists():  # a tag or a folder of that name is older than the word
                return Side(ACCEPTED, is_accepted=True)
            if not path.exists():
                known = [LATEST, PREVIOUS, ACCEPTED, *(word for run in self.runs for word in (run.id, *run.tags))]
                raise InputError(f"{name!r} is no run, tag, folder or file{suggestion(name, known, cutoff=0.5)}")
        if path.is_dir() or path.name == RUN_FILE:
            return self._in_folder(path if path.is_dir() else path.parent)
        return Side(short_path(path), table=read_records(path))

    def joined(self, names: Sequence[str]) -> Side:
        """Return several shards, or stages, as one side."""
        if len(sides := list(map(self.side, names))) == 1:
            return sides[0]
        if table := next((side for side in sides if not side.runs), None):
            raise InputError(f"{table.label} is a table, and only runs can be read as one")
        label = " + ".join(side.label for side in sides) if len(sides) < 4 else counted(len(sides), "part")
        runs = in_order(run for side in sides for run in side.runs)
        return Side(label, runs, is_outdir=all(side.is_outdir for side in sides))

    def newest_of_each_stage(self, targets: Sequence[str] = ()) -> Side:
        """With `targets`, the newest on each of those, if there is any."""
        newest = {
            (group.stage, target): group
            for group in self.groups()
            for target in [*map(str.lower, targets)] or [""]
            if not target or not group.scope.targets or target in map(str.lower, group.scope.targets)
        }
        runs = in_order(run for group in newest.values() or self.groups()[-1:] for run in group.runs)
        return Side(label_of(runs), runs, is_outdir=True)

    def around(self, runs: Iterable[Run]) -> list[Run]:
        """Return some runs with the histories that they lie in."""
        runs = list(runs)
        folders = {run.folder.parent for run in runs if run.folder.parent.name == RUNS_FOLDER}
        return in_order([*(run for folder in folders for run in self._runs_in(folder)), *runs])

    def durations(self, name: str) -> dict[str, float]:
        """Return the seconds that a run's steps took, by their folder in the outdir."""
        if name in (LATEST, PREVIOUS):
            raise InputError(f"--balance-by: `{name}` is another run for each shard; name one by its id or folder")
        timelines = (spans for run in self.side(name).runs for spans in run.timelines().values())
        if not (steps := {span["step"]: span["seconds"] for spans in timelines for span in spans}):
            raise InputError(f"--balance-by: {name} holds no durations; name a run in which steps ran")
        seconds: dict[str, float] = {}
        for step, taken in sorted(steps.items()):
            folder = step.partition("/")[0]
            seconds[folder] = seconds.get(folder, 0.0) + taken
        return seconds

    def groups(self) -> list[RunGroup]:
        if not self.runs:
            raise InputError(f"there is no run in {short_path(self._outdir())} yet")
        return grouped(self.runs)

    def _runs_in(self, folder: Path) -> list[Run]:
        if (folder := folder.absolute()) not in self._runs:
            self._runs[folder] = runs_in(folder)
        return self._runs[folder]

    def _in_folder(self, folder: Path) -> Side:
        label = short_path(folder)
        if (folder / RUN_FILE).exists():
            named = [open_run(folder.absolute())]
            return Side(label, _with_reruns(named, self.around(named)))
        if not self._runs_in(folder / RUNS_FOLDER) and (folder / f"{STATS}.csv").exists():
            return Side(label, table=read_records(folder / f"{STATS}.csv"))
        if runs := in_order(self._gathered(folder, _MOST_FOLDERS_DOWN)):
            return Side(label, runs, is_outdir=all(run.folder.parent != folder.absolute() for run in runs))
        raise InputError("this folder holds no run and no stats.csv", Location(str(folder)))

    def _gathered(self, folder: Path, depth: int) -> Iterator[Run]:
        """A CI system puts each job's outdir, or its runs, in a folder of its own. Each gives its newest groups."""
        inner = [each for each in sorted(folder.iterdir()) if each.is_dir() and not each.name.startswith(".")]
        if folder.name == RUNS_FOLDER or (folder / RUNS_FOLDER not in inner and any(map(looks_like_a_run, inner))):
            groups = grouped(self._runs_in(folder))
            newest = groups if depth == _MOST_FOLDERS_DOWN else {x.runs[0].kind: x for x in groups}.values()
            yield from (run for group in newest for run in group.runs)
        elif depth:
            for each in [folder / RUNS_FOLDER] if folder / RUNS_FOLDER in inner else inner:
                yield from self._gathered(each, depth - 1)


def _with_reruns(named: Sequence[Run], history: Sequence[Run]) -> list[Run]:
    """A run and its reruns are one. A shard does not bring the other shards."""
    ids = {each for run in named for each in (run.id, *run.continues)}
    starts = {run.about.get("completes", run.started) for run in named if run.version == 1}
    return [
        run
        for run in history
        if not ids.isdisjoint((run.id, *run.continues))
        or (run.version == 1 and run.about.get("completes", run.started) in starts)
    ]
