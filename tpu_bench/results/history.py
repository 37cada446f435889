"""Runs, each kept whole in a folder that can be copied elsewhere or committed."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tpu_bench.errors import InputError, Location, warn
from tpu_bench.results.record import Record
from tpu_bench.system.files import MIB, read_text, write_json, write_text

RUN_VERSION = 1
RUNS_FOLDER, RUN_FILE = "runs", "run.json"
MAX_FILE_BYTES = 1024 * MIB
_HEAD = ("id", "stage", "started", "tags", "interrupted", "about")
_BULKY = ("samples", "hits", "curves")  # each has a file of its own, so that the rows read quickly


class DamagedRun(InputError):
    pass


@dataclass(frozen=True)
class Scope:
    """What a run was asked to measure."""

    targets: Sequence[str]
    cases: Sequence[str]
    left_out: Sequence[str] | None = None  # if it began with the whole zoo: the cases that it then left out

    def has_target(self, name: str) -> bool:
        """A tpu-perf table names none, and neither does a run whose configs were all broken."""
        return not name or not self.targets or name.lower() in map(str.lower, self.targets)

    def covers(self, case: str) -> bool:
        return case in self._cases or (self.left_out is not None and case not in self.left_out)

    @cached_property
    def _cases(self) -> frozenset[str]:
        return frozenset(self.cases)


@dataclass(frozen=True)
class Run:
    folder: Path
    id: str
    stage: str
    started: str  # ISO 8601, in UTC
    scope: Scope
    tags: Sequence[str] = ()
    interrupted: bool = False
    about: Mapping[str, Any] = field(default_factory=dict)  # the command, the machine, the tools, the zoo's commit

    @property
    def kind(self) -> tuple[str, ...]:
        return self.stage, *sorted(self.about.get("targets_of_the_whole", self.scope.targets))

    @property
    def completes(self) -> str | None:
        """For a run of `--rerun-failed`: when the run that it makes whole started."""
        return self.about.get("completes")

    @property
    def shard(self) -> tuple[int, int, str] | None:
        """For a run of `--shard`: its number, how many there are, and a digest that all of them have."""
        return tuple(self.about["shard"]) if "shard" in self.about else None

    @classmethod
    def open(cls, folder: Path) -> Run:
        data = _read(folder / RUN_FILE)
        if isinstance(data, dict) and data.get("version") != RUN_VERSION:
            message = f"a newer tpu-bench wrote this run (format {data.get('version')}), or it is damaged"
            raise DamagedRun(message, Location(str(folder)))
        _check(folder / RUN_FILE, data)
        scope = Scope(*(data["scope"][key] for key in ("targets", "cases", "left_out")))
        return cls(folder, scope=scope, **{key: data[key] for key in _HEAD})

    def records(self, *bulky: str) -> list[Record]:
        """`bulky` names those of `samples`, `hits` and `curves` that are wanted too."""
        records = list(map(Record.from_json, self.part("records")))
        for name in bulky:
            if len(values := self.part(name)) != len(records):
                raise _damaged(self.folder / f"{name}.json", "it must have an entry for each row")
            records = [replace(row, **{name: each}) if each else row for row, each in zip(records, values, strict=True)]
        return records

    def trend(self) -> dict[str, float]:
        """Return each row's main value by its series: all that a trend needs, and far quicker to read than the rows."""
        return dict(self.part("trend"))

    def part(self, name: str) -> Any:
        _check(file := self.folder / f"{name}.json", content := _read(file))
        return content

    def save(self, records: Sequence[Record], **parts: object) -> None:
        """The folder appears whole or not at all."""
        partial = self.folder.with_name(f".partial.{self.folder.name}")
        try:
            rows = (
                {key: value for key, value in record.to_json().items() if key not in (*_BULKY, "config", "answers")}
                for record in records
            )
            # One row a line, so that a committed baseline gives a readable diff.
            write_text(
                partial / "records.json", "[\n" + ",\n".join(json.dumps(row, allow_nan=False) for row in rows) + "\n]\n"
            )
            for name, content in (
                {name: [getattr(record, name) for record in records] for name in _BULKY} | parts
            ).items():
                write_json(partial / f"{name}.json", content)
            trend = {row.series: value for row in records if (value := row.value(row.trend_metric)) is not None}
            write_json(partial / "trend.json", trend)
            scope = {"targets": self.scope.targets, "cases": self.scope.cases, "left_out": self.scope.left_out}
            head = {key: getattr(self, key) for key in _HEAD}
            write_text(
                partial / RUN_FILE, json.dumps({"version": RUN_VERSION, **head, "scope": scope}, indent=1) + "\n"
            )
            partial.rename(self.folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def runs_in(folder: Path) -> list[Run]:
    """Return the runs directly below a folder, oldest first."""
    return sorted(_open_all(folder), key=lambda run: (run.started, run.id))


def _open_all(folder: Path) -> Iterator[Run]:
    for entry in os.scandir(folder) if folder.is_dir() else ():
        if entry.is_dir() and not entry.name.startswith("."):
            try:
                yield Run.open(Path(entry.path))
            except DamagedRun as error:
                skip(error)


def skip(error: DamagedRun) -> None:
    warn(f"{error.message}; the run is skipped", error.where)


def _read(file: Path) -> Any:
    try:
        return json.loads(read_text(file, MAX_FILE_BYTES), parse_constant=_refuse)
    except InputError as error:
        raise DamagedRun(error.message, error.where) from None
    except (ValueError, RecursionError) as error:
        raise _damaged(file, error) from None


def _check(file: Path, content: object) -> None:
    from tpu_bench.results import run_format  # slow to import, and a stage with no baseline reads no run

    try:
        run_format.check(file.stem, content)
    except ValueError as error:
        raise _damaged(file, error) from None


def _refuse(constant: str) -> None:
    raise ValueError(f"it holds {constant}")


def _damaged(path: Path, cause: object) -> DamagedRun:
    return DamagedRun(f"this is damaged ({cause})", Location(str(path)))
