"""A map that survives any crash: each change is one appended line."""

from __future__ import annotations

import json
import threading
from pathlib import Path
from typing import Any

from tpu_bench.files import write_text

_HEADER = '{"format": "tpu-bench journal", "version": 1}'


class Journal:
    """It holds only what can be worked out again, so a torn line or another version is just dropped."""

    def __init__(self, path: Path, afresh: bool = False) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._unsaved: list[str] = []
        self.entries: dict[str, Any] = {}
        lines = path.read_text(errors="replace").split("\n") if path.exists() and not afresh else [""]
        self._intact = lines[0] == _HEADER and lines[-1] == ""
        for line in lines[1:-1] if lines[0] == _HEADER else []:
            try:
                key, value = json.loads(line)
                self.entries[key] = value
            except (ValueError, TypeError):
                # The lost line may have withdrawn any entry before it.
                self.entries.clear()
                self._intact = False
        self._intact = self._intact and len(lines) < 3 * len(self.entries) + 100

    def put(self, key: str, value: Any) -> None:
        with self._lock:
            self.entries[key] = value
            self._unsaved.append(json.dumps([key, value]) + "\n")

    def save(self) -> None:
        with self._lock:
            if not self._unsaved:
                return
            if self._intact:
                self._intact = False  # until the write is known to be whole
                try:
                    with self._path.open("a") as file:
                        file.writelines(self._unsaved)
                except OSError as error:
                    error.filename = str(self._path)
                    raise
            else:
                write_text(self._path, "\n".join([_HEADER, *map(json.dumps, self.entries.items()), ""]))
            self._intact = True
            self._unsaved.clear()
