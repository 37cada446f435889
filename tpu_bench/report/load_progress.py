"""A load test's live line: rewritten in place on a terminal, and now and then in a log."""

from __future__ import annotations

import statistics
import sys
import time
from collections import deque

from tpu_bench.load.generator import Progress
from tpu_bench.load.shapes import Level

_LOG_INTERVAL, _WINDOW = 5.0, 10  # seconds, and reports


class LoadProgress:
    def __init__(self, is_quiet: bool) -> None:
        self._is_quiet, self._level = is_quiet, ""
        self._recent: deque[tuple[float, Progress]] = deque(maxlen=_WINDOW)
        self._started = self._shown = 0.0

    def __enter__(self) -> LoadProgress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._level and sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def show(self, level: Level, progress: Progress) -> None:
        now = time.monotonic()
        if level.name != self._level:
            self._level, self._started, self._shown = level.name, now, now - _LOG_INTERVAL + 1
            self._recent.clear()
        self._recent.append((now, progress))
        then, before = self._recent[0]
        if self._is_quiet or now == then or not (sys.stderr.isatty() or now - self._shown > _LOG_INTERVAL):
            return
        self._shown = now
        ttfts = [ttft for _, each in self._recent for ttft in each.ttfts]
        parts = [
            f"{level.name}: {now - self._started:.0f}/{level.duration:g} s",
            f"{(progress.finished - before.finished) / (now - then):.1f} requests/s",
            *([f"TTFT {statistics.median(ttfts) * 1000:.0f} ms"] if ttfts else []),
            f"{progress.open} open, {progress.finished} done, {progress.failed} errors",
        ]
        print(
            f"\r\x1b[K{', '.join(parts)}" if sys.stderr.isatty() else f"{', '.join(parts)}\n",
            end="",
            file=sys.stderr,
            flush=True,
        )
