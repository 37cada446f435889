"""Checks that a worker shares the client's files, and does not just have copies at the same paths."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tpu_bench.engine.needs import Question

_MARK, _LONGEST_RUN = ".tpu-bench-shared-", 7 * 86400


@contextmanager
def sharing_question(folders: Iterable[Path], files: Iterable[str]) -> Iterator[Question]:
    """Workers write in the `folders`, which get a mark for as long as this lasts. They only read the `files`."""
    marks = []
    with ExitStack() as stack:
        for folder in folders:
            with suppress(OSError):  # one that we cannot write in holds only inputs
                folder.mkdir(parents=True, exist_ok=True)
                _sweep(folder)
                (mark := folder / f"{_MARK}{os.urandom(8).hex()}").touch()
                stack.callback(mark.unlink, missing_ok=True)
                marks.append(str(mark))
        yield Question.of(what_is_not_shared, tuple(marks), tuple((file, _stamp(file)) for file in files))


def _sweep(folder: Path) -> None:
    """Remove the marks of clients that were killed. Another client's may still be needed for a worker that joins."""
    for mark in folder.glob(f"{_MARK}*"):
        with suppress(OSError):
            if time.time() - mark.stat().st_mtime > _LONGEST_RUN:
                mark.unlink()


def what_is_not_shared(marks: tuple[str, ...], files: tuple[tuple[str, str], ...]) -> str:
    for file, stamp in files:
        if (found := _stamp(file)) != stamp:
            return f"{'has another copy of' if found else 'cannot see'} {file}"
    for mark in marks:
        if not os.path.exists(mark):
            return f"cannot see {os.path.dirname(mark)}"
        if not os.access(os.path.dirname(mark), os.W_OK):
            return f"cannot write in {os.path.dirname(mark)}"
    return ""


def _stamp(file: str) -> str:
    try:
        with open(file, "rb") as opened:  # which makes a network filesystem look again
            status = os.fstat(opened.fileno())
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
