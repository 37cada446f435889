"""A step's software: the state of each file outside the outdir that it used, and the variables that it inherited.

The machine that ran the step saves that in the outdir, under its digest, and any machine can check itself against it.
Steps share most of it, so it is saved in parts.
"""

from __future__ import annotations

import json
import os
import stat
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tpu_bench.engine.contents import MISSING, names_in, stamp_of
from tpu_bench.engine.memo import remembered
from tpu_bench.engine.programs import C_RUNTIME, LIBRARY, OWN_PROGRAMS, contents, find_program, search_path
from tpu_bench.engine.watching import variables
from tpu_bench.errors import short_path
from tpu_bench.system.files import MIB, STATE_FOLDER, data_digest, text_digest, write_text

# How a step used a path, which decides what about it counts. A program is a name on PATH.
EXECUTED, READ, PROBED, LISTED, PROGRAM = "executed", "read", "probed", "listed", "program"
Use = tuple[str, str]

_PREFIX = "$(prefix)"  # each machine has our Python's environment in a place of its own
_MIN_PART = 50  # files under one top folder; fewer are saved with the rest
NOT_KNOWN = "what it depends on is not known"


class Changes(NamedTuple):
    reason: str = ""
    variables: tuple[str, ...] = ()  # that changed, and that the software does not name; the step's own files may


class Software:
    """Looks at each file once. Make a new one whenever a step may have changed some."""

    def __init__(self, outdir: str) -> None:
        self._folder = Path(outdir, STATE_FOLDER, "software")
        self._real_folders: dict[str, str] = {}
        self._changes: dict[tuple[str, str | None], Changes] = {}
        self._changed_files: dict[tuple[str, str], str] = {}

    def save(self, uses: Iterable[Use], path: str) -> str:
        """Return the name of the record. `path` is the step's PATH."""
        by_folder: dict[str, list[list[str]]] = defaultdict(list)
        for use, name in sorted(uses):
            stamp = _stamp(name) if use in (EXECUTED, READ, PROBED) else ""
            by_folder["/".join(name.split("/")[:4])].append([use, _portable(name), self._state(use, name, path), stamp])
        parts = [entries for entries in by_folder.values() if len(entries) >= _MIN_PART]
        parts.append([entry for entries in by_folder.values() if len(entries) < _MIN_PART for entry in entries])
        return self._put({"parts": list(map(self._put, parts)), "variables": self._put(variables.inherited())})

    def changes(self, record: str, configured_path: str | None) -> Changes:
        if (key := (record, configured_path)) not in self._changes:
            try:
                self._changes[key] = self._compare(self._get(record), search_path(configured_path))
            except (OSError, ValueError):
                self._changes[key] = Changes(NOT_KNOWN)
        return self._changes[key]

    def code_digest(self, record: str, configured_path: str | None) -> str:
        """Return what this machine has in the place of a record's programs, libraries and modules."""
        files = []
        with suppress(OSError, ValueError):
            for use, name, *_ in (entry for part in self._get(record)["parts"] for entry in self._get(part)):
                if use == PROGRAM:
                    files.append(find_program(name, search_path(configured_path)) or "")
                elif use == EXECUTED or (use == READ and (LIBRARY.search(name) or name.endswith(".py"))):
                    files.append(_local(name))
        counted = (file for file in files if not C_RUNTIME.search(file) and os.path.dirname(file) != OWN_PROGRAMS)
        return data_digest(sorted(set(map(contents.digest, counted))))[:12]

    def keep_only(self, records: Collection[str]) -> None:
        kept = set(records)
        for record in records:
            with suppress(OSError, ValueError):
                kept.update((listed := self._get(record))["parts"], [listed["variables"]])
        with suppress(OSError):
            for name in set(os.listdir(self._folder)) - kept:
                (self._folder / name).unlink()

    def _compare(self, record: dict[str, Any], path: str) -> Changes:
        for part in record["parts"]:
            if (part, path) not in self._changed_files:
                self._changed_files[part, path] = self._first_change(self._get(part), path)
            if reason := self._changed_files[part, path]:
                return Changes(reason)
        names = variables.changed(self._get(record["variables"]), variables.inherited())
        for part in record["parts"] if names else ():
            if named := remembered(f"variables {part}", data_digest(names), partial(self._named_by, part, names)):
                return Changes(f"the variable {named[0]} changed")
        return Changes("", tuple(names))

    def _named_by(self, part: str, names: list[str]) -> list[str]:
        files = (_local(name) for use, name, *_ in self._get(part) if use in (EXECUTED, READ))
        return variables.named_by(files, names)

    def _first_change(self, entries: list[list[str]], path: str) -> str:
        for use, portable, state, stamp in entries:
            name = _local(portable)
            # The stamp saves reading the file, but says nothing of the links that lead to it.
            known = state.partition(" ")[0] if stamp and stamp == _stamp(name) else ""
            if self._state(use, name, path, known) != state:
                if use == LISTED:
                    return f"the folder {short_path(name)} holds other files"
                is_tool = use in (EXECUTED, PROGRAM) or LIBRARY.search(name) or os.access(name, os.X_OK)
                return f"its tool changed: {short_path(name)}" if is_tool else f"its input {short_path(name)} changed"
        return ""

    def _state(self, use: str, name: str, path: str, known: str = "") -> str:
        """The real place counts too: a program looks for its libraries beside that."""
        if use == PROGRAM:
            return self._places(name, path)
        state = known or (data_digest(names_in(name))[:32] if use == LISTED else _content(name, is_read=use != PROBED))
        real = name if state == MISSING else self._real(name)
        return state if real == name else f"{state} {_portable(real)}"

    def _places(self, program: str, path: str) -> str:
        """Every place on PATH counts, since a wrapper such as ccache runs the next of its name.

        So does a link's own place: the Pythons of two virtual environments are links to one file.
        """
        files = filter(None, (find_program(program, folder) for folder in path.split(os.pathsep)))
        places = dict.fromkeys(each for file in files for each in (self._in_real_folder(file), self._real(file)))
        return " ".join(map(_portable, places)) or MISSING

    def _real(self, name: str) -> str:
        return os.path.realpath(name) if name.endswith("/..") or os.path.islink(name) else self._in_real_folder(name)

    def _in_real_folder(self, name: str) -> str:
        folder, base = os.path.split(name)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self._real_folders[folder], base)

    def _put(self, data: object) -> str:
        name = text_digest(text := json.dumps(data, sort_keys=True))[:32]
        try:
            self._text(name)
        except (OSError, ValueError):
            # Steps that end together save the same parts, so each writes under a name of its own.
            write_text(own := self._folder / f"{name}.{os.urandom(4).hex()}", text, durable=False)
            own.replace(self._folder / name)
        return name

    def _get(self, name: str) -> Any:
        return json.loads(self._text(name))

    def _text(self, name: str) -> str:
        with open(f"{self._folder}/{name}") as file:
            if not text_digest(text := file.read()).startswith(name):
                raise ValueError("it is damaged")
        return text


def changes_here(outdir: str, record: str, configured_path: str | None) -> tuple[Changes, str]:
    """What a cluster's client asks each worker."""
    software = _asked.setdefault(outdir, Software(outdir))
    return software.changes(record, configured_path), software.code_digest(record, configured_path)


_asked: dict[str, Software] = {}  # a worker answers each client from a fresh process


def _content(name: str, is_read: bool) -> str:
    """A large file that was only looked at is not worth reading, and may be one of thousands."""
    try:
        status = os.stat(name)
    except (OSError, ValueError):
        return MISSING
    if not stat.S_ISREG(status.st_mode):
        return "folder" if stat.S_ISDIR(status.st_mode) else "special"
    content = contents.digest(name) if is_read or status.st_size <= MIB else f"{status.st_size}@{status.st_mtime_ns}"
    return content.replace(" ", "-") + "+x" * bool(status.st_mode & stat.S_IXUSR)


def _stamp(name: str) -> str:
    try:
        status = os.stat(name)
    except (OSError, ValueError):
        return ""
    return stamp_of(status) if stat.S_ISREG(status.st_mode) else ""


def _portable(name: str) -> str:
    return _PREFIX + name[len(sys.prefix) :] if name.startswith(f"{sys.prefix}/") else name


def _local(name: str) -> str:
    return sys.prefix + name[len(_PREFIX) :] if name.startswith(_PREFIX) else name
