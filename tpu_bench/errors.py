"""The errors and warnings that users see, as `file:line: kind: message`."""

from __future__ import annotations

import difflib
import importlib
import logging
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

log = logging.getLogger("tpu_bench")
log.addHandler(logging.NullHandler())  # the API prints nothing unless its caller sets logging up


class Location(NamedTuple):
    """A place in a file, or the flag that a value came from."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return short_path(self.file) + (f":{self.line}" if self.line else "")


class BenchError(Exception):
    """Something failed for a reason that needs no traceback."""

    exit_code = 1

    def __init__(self, message: str, where: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.where = where

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.where else self.message

    def diagnostic(self) -> str:
        return _diagnostic("error", self.message, self.where)


class InputError(BenchError):
    """A flag, a config or a data file is wrong."""

    exit_code = 2


@contextmanager
def locating(where: Location) -> Iterator[None]:
    """Give a place to an error that has none."""
    try:
        yield
    except BenchError as error:
        error.where = error.where or where
        raise


def warn(message: str, where: Location | None = None) -> None:
    log.warning("%s", _diagnostic("warning", message, where))


def note(message: str) -> None:
    log.info("%s", _diagnostic("note", message, None))


def _diagnostic(kind: str, message: str, where: Location | None) -> str:
    return f"{where or 'tpu-bench'}: {kind}: {message}"


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Return `; did you mean ...?` with the choices nearest to a word, or nothing."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=3, cutoff=cutoff)
    return f"; did you mean {' or '.join(repr(by_lower_case[name]) for name in nearest)}?" if nearest else ""


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BenchError(f"{error}; {install_line(extra)}") from error


@cache
def install_line(extra: str, *otherwise: str) -> str:
    """Name the extra's own packages, since tpu-bench may have come from a wheel or a Git URL."""
    from importlib import metadata  # slow to import

    with suppress(metadata.PackageNotFoundError):
        marked = (each.partition(";") for each in metadata.requires("tpu-bench") or ())
        if needed := [name.strip() for name, _, marker in marked if extra and extra in re.split("['\"]", marker)[1::2]]:
            return f"it is in the `{extra}` extra: pip install {shlex.join(needed)}"
    return f"install the `{extra}` extra" if extra else f"pip install {shlex.join(otherwise)}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size_text(size: float) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def os_error_text(error: OSError) -> str:
    return f"{short_path(error.filename)}: {error.strerror}" if isinstance(error.filename, str) else str(error)


def short_path(path: str | os.PathLike[str]) -> str:
    """Return a path as the user would type it: relative, when it is below the current folder."""
    return os.fspath(path).removeprefix(os.getcwd() + os.sep)
