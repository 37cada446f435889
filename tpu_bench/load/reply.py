"""What is seen of one request. All times are seconds on the monotonic clock."""

from __future__ import annotations

from array import array
from dataclasses import dataclass, field
from typing import Any


class RequestFailed(Exception):
    def __init__(self, text: str, code: int | None = None) -> None:
        super().__init__(text)
        self.code = code


@dataclass(slots=True)
class Reply:
    user: int | None  # none in an open loop
    input_id: Any
    input_tokens: int
    start: float  # in an open loop, when it was due
    lag: float = 0.0  # of its sending, behind that
    resent: int = 0  # after a kept connection turned out to be closed
    ack: float | None = None
    end: float = 0.0
    chunks: array[float] = field(default_factory=lambda: array("d"))  # when each piece of text came
    pieces: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    output_tokens: int | None = None  # by the server's count
    stop_reason: str | int | None = None
    error_code: int | None = None
    error_text: str | None = None

    def add(self, now: float, text: str | None, reasoning: str | None = None) -> None:
        """Note one event of a stream. Only one with text is a token."""
        if self.ack is None:
            self.ack = now
        if text or reasoning:
            self.chunks.append(now)
            if text:
                self.pieces.append(text)
            if reasoning:
                self.reasoning.append(reasoning)

    def count(self, input_tokens: object, output_tokens: object) -> None:
        """Take the server's counts, where it gives any."""
        if isinstance(input_tokens, int) and input_tokens > 0:
            self.input_tokens = input_tokens
        if isinstance(output_tokens, int) and output_tokens > 0:
            self.output_tokens = output_tokens

    def compact(self) -> None:
        self.pieces, self.reasoning = ["".join(self.pieces)], ["".join(self.reasoning)]
