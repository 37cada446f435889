"""Runs a Python file of the zoo that a config names, as in `metrics.py:Wer`."""

from __future__ import annotations

import inspect
import os
import re
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from tpu_bench.errors import BenchError, InputError, Location, suggestion
from tpu_bench.system.files import MIB, read_text, text_digest
from tpu_bench.system.redaction import redact, shorten

MAX_FILE_BYTES = 16 * MIB
_folders: list[str] = []  # the one that we added to the import path


class PythonName(NamedTuple):
    file: str
    name: str

    @property
    def digest(self) -> str:
        return text_digest(read_text(self.file, MAX_FILE_BYTES))[:12]

    def load(self, where: Location | None = None) -> Any:
        """`where` is the config's line."""
        if not os.path.isfile(self.file):
            raise InputError(f"there is no file {Location(self.file)}", where)
        _import_from(os.path.dirname(self.file))
        found = vars(_module(self.file, read_text(self.file, MAX_FILE_BYTES)))
        if self.name not in found:
            raise InputError(f"{Location(self.file)} defines no {self.name!r}{suggestion(self.name, found)}", where)
        return found[self.name]


def python_name(text: str) -> PythonName | None:
    return PythonName(*match.groups()) if (match := re.fullmatch(r"(.+\.py):(\w+)", text, re.IGNORECASE)) else None


@contextmanager
def locating_exceptions(file: str, kind: type[BenchError] = BenchError) -> Iterator[None]:
    """Give an exception the file's line. `sys.exit(0)` counts as one, or the step would end as if it had worked."""
    try:
        yield
    except BenchError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, MemoryError) or getattr(error, "code", None) == 128 + signal.SIGTERM:  # the engine's
            raise
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        line = error.lineno if isinstance(error, SyntaxError) and error.filename == file else next(reversed(lines), 0)
        text = error.msg if isinstance(error, SyntaxError) else str(error)
        raise kind(f"{Location(file, line or 0)}: {type(error).__name__}: {shorten(redact(text), 300)}") from error


@cache
def _module(file: str, text: str) -> ModuleType:
    """It is compiled from its text: a `.pyc` would hide an edit within the same second."""
    module = ModuleType(f"zoo_file_{text_digest(file)[:12]}")
    module.__file__, sys.modules[module.__name__] = file, module
    with locating_exceptions(file, InputError), redirect_stdout(sys.stderr):  # stdout may hold our JSON
        exec(compile(text, file, "exec", dont_inherit=True), vars(module))
    return module


def _import_from(folder: str) -> None:
    """Let the file import its neighbours, and not those of another case. They come last, and so hide no package."""
    if _folders == [folder]:
        return
    sys.dont_write_bytecode = True
    for old in _folders:
        sys.path.remove(old)
        files = {name: str(inspect.getattr_static(module, "__file__", "")) for name, module in sys.modules.items()}
        tops = {name: name.partition(".")[0] for name in files}
        own = {top for name, top in tops.items() if files[name].startswith((f"{old}/{top}.", f"{old}/{top}/"))}
        for name in (name for name, top in tops.items() if top in own):
            del sys.modules[name]
    _folders[:] = [folder]
    sys.path.append(folder)
