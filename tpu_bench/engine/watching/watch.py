"""Watches one attempt at a step."""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO

from tpu_bench.engine.commands import programs_in
from tpu_bench.engine.programs import search_path
from tpu_bench.engine.remains import paths_under
from tpu_bench.engine.step import Seen, Step
from tpu_bench.engine.watching import strace, variables
from tpu_bench.engine.watching.footprint import Footprint, of_named_programs
from tpu_bench.engine.watching.software import PROGRAM, READ, Software
from tpu_bench.engine.watching.sorting import Sorting


class Watch:
    def __init__(self, step: Step, stack: ExitStack) -> None:
        self._step, self._stack = step, stack
        self._path = search_path(step.env.get("PATH"))
        self._trace: IO[str] | None = None
        self._started = time.time_ns()
        self._why_blind = strace.why_unusable() if step.watched else ""
        self._traced = Footprint()

    def command(self, words: Sequence[str]) -> Sequence[str]:
        """Return the command to start. One that cannot be found is left to fail in the usual way."""
        program = os.path.join(self._step.folder, words[0]) if "/" in words[0] else words[0]
        if not self._step.watched or self._why_blind or not shutil.which(program, path=self._path):
            self._trace = None
            return words
        self._trace = self._stack.enter_context(strace.new_trace())
        return strace.traced(words, self._trace)

    def was_hindered(self) -> bool:
        """Read the trace, and return whether the step did what it cannot do while traced. It is then traced no more."""
        if not self._trace:
            return False
        self._traced = strace.read_trace(self._trace, os.path.realpath(self._step.folder))
        if program := next(filter(_changes_user, self._traced.executed), None):
            self._why_blind = f"{program} cannot be watched, since it runs as another user"
        elif self._traced.uses_ptrace:
            self._why_blind = "a debugger, a tracer or a sanitizer cannot be watched"
        return bool(self._why_blind)

    def made(self) -> tuple[str, ...] | None:
        """Return what it was seen to write in its folder. A server, such as Docker's, may have written more."""
        found = self._traced
        if not self._trace or (found.doubt and found.doubt != strace.NOT_WHOLE):
            return None
        real = os.path.realpath(folder := self._step.folder)
        moved = (path for each in found.moved_in for path in paths_under(each))
        paths = map(os.path.normpath, (*found.written, *found.touched, *moved))
        spelt = (folder + path[len(real) :] if path.startswith(f"{real}/") else path for path in paths)
        return tuple(path for path in spelt if path.startswith(f"{folder}/") and os.path.lexists(path))

    def seen(self, loaded: Mapping[str, list[str]]) -> Seen:
        """`loaded` is what a built-in step says of itself."""
        step = self._step
        if self._trace:
            footprint = self._traced
        elif step.is_built_in:
            read, executed, listed = (set(loaded.get(kind, ())) for kind in ("read", "executed", "listed"))
            footprint = Footprint(read, executed, listed=listed)
        else:
            footprint = of_named_programs(programs_in(step.command), self._path)
        sorting = Sorting(step, footprint)
        own, uses = sorting.inputs()
        folders = set(map(os.path.normpath, self._path.split(os.pathsep)))
        looked_up = footprint.executed | footprint.probed | footprint.missing
        on_path = {name for folder, name in map(os.path.split, looked_up) if folder in folders}
        software = Software(step.outdir).save(
            [*uses, *((PROGRAM, x) for x in on_path | footprint.programs)], self._path
        )
        # Only now, so that no change falls between this check and the digests.
        changed = sorting.changed_since(self._started, [*uses, *((READ, path) for path in own)])
        doubt = self._why_blind or footprint.doubt or changed
        scripts = tuple(filter(variables.is_code, own))
        return Seen(software, tuple(own), scripts, sorting.outputs(), doubt, is_blind=doubt != changed)


def _changes_user(program: str) -> bool:
    with suppress(OSError):
        status = os.stat(program)
        return bool(status.st_mode & (stat.S_ISUID | stat.S_ISGID)) and os.geteuid() not in (0, status.st_uid)
    return False
