"""Brings the events of a step's processes to our own listeners. They append them to a file, which we follow."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tpu_bench import monitoring

RECORDERS = ("record_event", "record_event_duration_secs", "record_event_time_span", "record_scalar")


class EventFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self._offset = 0

    def new_events(self) -> Iterator[dict[str, Any]]:
        """Yield the events since the last call."""
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            file.seek(self._offset)
            for line in file:
                if line.endswith(b"\n"):  # or it is still being written
                    self._offset += len(line)
                    with suppress(ValueError):
                        yield json.loads(line)


def record_again(event: dict[str, Any], step: str) -> None:
    if event.get("recorder") in RECORDERS:
        getattr(monitoring, event["recorder"])(event["event"], *event["values"], **{**event["metadata"], "step": step})
