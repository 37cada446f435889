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
from tpu_bench.files import MIB, read_text, write_json, write_text
from tpu_bench.results.record import Record

RUN_VERSION = 1
RUNS_FOLDER, RUN_FILE = "runs", "run.json"
MAX_FILE_BYTES = 1024 * MIB
_BULKY = ("samples", "hits", "curves")  # each has a file of its own, so that the rows read quickly


class DamagedRun(InputError):
    pass


@dataclass(frozen=True)
class Scope:
    """What a run was asked to measure."""

    targets: Sequence[str]
    cases: Sequence[str]
    left_out: Sequence[str] | None = None  # if it began with the whole zoo: the cases that it then left out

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
        number, of, split = self.about.get("shard") or (0, 0, "")
        return (int(number), int(of), str(split)) if of else None

    @classmethod
    def open(cls, folder: Path) -> Run:
        data = _read(folder / RUN_FILE)
        try:
            if data["version"] > RUN_VERSION:
                raise DamagedRun(f"a newer tpu-bench wrote this run (format {data['version']})", Location(str(folder)))
            scope = Scope(list(data["scope"]["targets"]), list(data["scope"]["cases"]), data["scope"]["left_out"])
            run = cls(
                folder,
                str(data["id"]),
                str(data["stage"]),
                str(data["started"]),
                scope,
                list(data["tags"]),
                data["interrupted"],
                dict(data["about"]),
            )
            _ = run.kind, run.shard  # so that damage to them shows now
            return run
        except (KeyError, TypeError, ValueError) as error:
            raise _damaged(folder / RUN_FILE, error) from None

    def records(self, *bulky: str) -> list[Record]:
        """`bulky` names those of `samples`, `hits` and `curves` that are wanted too."""
        try:
            records = [Record.from_json(row) for row in self.part("records")]
            for name in bulky:
                records = [
                    replace(row, **{name: value}) if value else row
                    for row, value in zip(records, self.part(name), strict=True)
                ]
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise _damaged(self.folder, error) from None
        return records

    def trend(self) -> dict[str, float]:
        """Return each row's main value by its series: all that a trend needs, and far quicker to read than the rows."""
        values = self.part("trend")
        if not isinstance(values, dict) or not all(isinstance(value, (int, float)) for value in values.values()):
            raise _damaged(self.folder / "trend.json", ValueError("it must hold numbers by name"))
        return values

    def part(self, name: str) -> Any:
        return _read(self.folder / f"{name}.json")

    def save(self, records: Sequence[Record], **parts: object) -> None:
        """The folder appears whole or not at all."""
        partial = self.folder.with_name(f".partial.{self.folder.name}")
        try:
            rows = ({key: value for key, value in record.to_json().items() if key not in _BULKY} for record in records)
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
            head = {key: getattr(self, key) for key in ("id", "stage", "started", "tags", "interrupted", "about")}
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


def _refuse(constant: str) -> None:
    raise ValueError(f"it holds {constant}")


def _damaged(path: Path, error: Exception) -> DamagedRun:
    return DamagedRun(f"this is damaged ({type(error).__name__}: {error})", Location(str(path)))
