"""Splits server-sent events out of a stream that may be cut at any byte."""

from __future__ import annotations

from tpu_bench.load.reply import RequestFailed
from tpu_bench.system.files import MIB
from tpu_bench.system.redaction import shorten

MAX_EVENT_BYTES = 16 * MIB


class EventSplitter:
    def __init__(self) -> None:
        self._rest = b""
        self._after_cr = False

    def feed(self, block: bytes) -> list[bytes]:
        """Return the data of each event that this block completes."""
        if self._after_cr or b"\r" in block:
            block, self._after_cr = block.removeprefix(b"\n" * self._after_cr), block.endswith(b"\r")
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *events, self._rest = (self._rest + block).split(b"\n\n")
        if len(self._rest) > MAX_EVENT_BYTES:
            raise RequestFailed(f"an event is larger than the limit of {MAX_EVENT_BYTES // MIB} MiB", 200)
        return [
            data
            for event in events
            if (data := event[6:] if event[:6] == b"data: " and b"\n" not in event else _data_of(event))
        ]

    def last(self) -> list[bytes]:
        """Some servers end their last event with no blank line."""
        return self.feed(b"\n\n")


def _data_of(event: bytes) -> bytes:
    fields = [line.partition(b":") for line in event.removeprefix(b"\xef\xbb\xbf").split(b"\n")]
    data = b"\n".join(value.removeprefix(b" ") for name, _, value in fields if name == b"data")
    errors = [value for name, _, value in fields if name == b"error"]  # as llama.cpp has sent them
    if errors or any(name == b"event" and value.strip() == b"error" for name, _, value in fields):
        complaint = (data or b" ".join(errors)).strip().decode(errors="replace")
        raise RequestFailed(f"an error inside the stream: {shorten(complaint, 500)}", 200)
    return data
