"""A map that survives any crash: each change is one appended line."""

from __future__ import annotations

import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from tpu_bench.system.files import write_text

_HEADER = '{"format": "tpu-bench journal", "version": 1}'


class Journal:
    """All of a journal can be worked out again, so a torn last line, damage or another version is just dropped."""

    def __init__(self, path: Path | None) -> None:
        """With no path, it lives in memory alone."""
        self._path = path
        self._lock = threading.Lock()
        self._unsaved: list[str] = []
        self._appendable = False
        self.entries: dict[str, Any] = {}
        header, *lines = path.read_text(errors="replace").split("\n") if path and path.exists() else [""]
        self._lines = max(0, len(lines) - 1)
        if header == _HEADER and lines:
            # A damaged line may have invalidated any entry before it, so then none counts.
            with suppress(ValueError, TypeError):
                self.entries = dict(json.loads(f"[{','.join(lines[:-1])}]"))
                self._appendable = not lines[-1]

    def put(self, key: str, value: Any) -> None:
        with self._lock:
            self.entries[key] = value
            self._unsaved += [json.dumps([key, value]) + "\n"] if self._path else []
            self._lines += 1

    def save(self, compact: bool = False) -> None:
        """With `compact`, lines that later ones have replaced are dropped, once there are many."""
        with self._lock:
            compact = compact and self._lines > 1.2 * len(self.entries)
            if not self._path or not (self._unsaved or compact):
                return
            appendable, self._appendable = self._appendable, False  # until this write is known to be whole
            if appendable and not compact:
                self._append(self._path)
            else:
                write_text(self._path, "\n".join([_HEADER, *map(json.dumps, self.entries.items()), ""]))
                self._lines = len(self.entries)
            self._appendable = True
            self._unsaved.clear()

    def _append(self, path: Path) -> None:
        try:
            with path.open("a") as file:
                file.writelines(self._unsaved)
        except OSError as error:
            error.filename = str(path)
            raise
