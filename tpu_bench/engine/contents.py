"""Digests of files and folders. A file is read again only when its size or a time stamp has changed."""

from __future__ import annotations

import glob
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from tpu_bench.engine.journal import Journal
from tpu_bench.engine.memo import remembered
from tpu_bench.system.files import MIB, STATE_FOLDER, data_digest, file_digest

MISSING = "missing"
_CLEARED = "cleared"
_LARGE_BYTES = 4 * MIB
_IGNORED = frozenset({".git", "__pycache__"})


class NeedsReading(Exception):
    """The answer would take reading a file, and the caller asked for a quick one."""


def stamp_of(status: os.stat_result) -> str:
    # The change time catches an edit whose modification time was put back.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def stamps_under(path: str, visiting: frozenset[int] = frozenset()) -> Iterator[tuple[str, str]]:
    """Yield the stamp of a file, or of each file below a folder."""
    try:
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            yield path, stamp_of(status)
        elif stat.S_ISDIR(status.st_mode) and status.st_ino not in visiting:
            for name in sorted(set(os.listdir(path)) - _IGNORED):
                yield from stamps_under(f"{path}/{name}", visiting | {status.st_ino})
    except (OSError, ValueError):
        return


def names_in(folder: str) -> list[str] | None:
    try:
        return sorted(name for name in os.listdir(folder) if name not in _IGNORED and STATE_FOLDER not in name)
    except (OSError, ValueError):
        return None


def matches(pattern: str) -> list[str]:
    """Return what a path stands for, if it is a glob."""
    return sorted(glob.glob(pattern, recursive=True)) if glob.has_magic(pattern) else []


class Contents:
    def __init__(self, path: Path | None = None) -> None:
        self._journal = Journal(path)  # path -> [stamp, digest]
        self.save = self._journal.save

    def digest(self, path: str, quick: bool = False) -> str:
        """Return the digest of a file, a folder, or the names that a glob matches."""
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            if found := matches(path):
                return data_digest(found)
            return str(self._journal.entries[path][1]) if self.is_cleared(path) else MISSING
        if stat.S_ISREG(status.st_mode):
            return self._file_digest(path, stamp_of(status), quick)
        files = [(file[len(path) :], self._file_digest(file, stamp, quick)) for file, stamp in stamps_under(path)]
        return data_digest(files)

    def _file_digest(self, path: str, stamp: str, quick: bool) -> str:
        known = self._journal.entries.get(path)
        if known and known[0] == stamp:
            return str(known[1])
        if quick:
            raise NeedsReading
        try:
            is_large = int(stamp.partition(" ")[0]) > _LARGE_BYTES
            digest = (remembered(path, stamp, partial(file_digest, path)) if is_large else file_digest(path))[:32]
        except OSError:
            return f"unreadable {stamp}"
        self._journal.put(path, [stamp, digest])
        return digest

    def fingerprint(self, path: str) -> tuple[str, str]:
        """Return a stamp and a digest, for another machine to `learn`."""
        digest = self.digest(path)
        return self._journal.entries.get(path, [""])[0], digest

    def learn(self, path: str, stamp: str, digest: str) -> None:
        """Store another machine's digest, which is used if the file has the same stamp here."""
        if stamp:
            self._journal.put(path, [stamp, digest])

    def wait_for_digest(self, path: str, digest: str, seconds: float) -> bool:
        """A network filesystem shows another machine's writing late. Opening a file makes it look again."""
        deadline = time.monotonic() + seconds
        while not (agrees := self.digest(path) == digest) and time.monotonic() < deadline:
            time.sleep(0.1)
            for opened in (os.path.dirname(path), path):
                with suppress(OSError):
                    os.close(os.open(opened, os.O_RDONLY | os.O_NONBLOCK))
        return agrees

    def clear(self, path: str) -> None:
        """Delete a file, but go on giving its digest."""
        self.digest(path)
        self.note_cleared(path)
        self.save()
        os.unlink(path)

    def note_cleared(self, path: str) -> None:
        if known := self._journal.entries.get(path):
            self._journal.put(path, [_CLEARED, known[1]])

    def is_cleared(self, path: str) -> bool:
        return bool(self._journal.entries.get(path, [None])[0] == _CLEARED) and not os.path.exists(path)

    def has_cleared(self) -> bool:
        return any(stamp == _CLEARED for stamp, _ in self._journal.entries.values())
