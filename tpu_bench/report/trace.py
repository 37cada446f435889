"""Writes the time spans of an invocation in the Chrome trace format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tpu_bench import monitoring
from tpu_bench.engine import events
from tpu_bench.results.run import Span as StepSpan
from tpu_bench.system.files import read_json, write_json

Span = tuple[float, float, str, dict[str, Any]]


@contextmanager
def tracing(path: Path, title: str) -> Iterator[None]:
    spans: list[Span] = []

    def listener(event: str, start: float, end: float, **metadata: Any) -> None:
        spans.append((start, end, metadata["step"] if event == events.STEP_SPAN else event, metadata))

    started = time.time()
    monitoring.register_event_time_span_listener(listener)
    try:
        yield
    finally:
        monitoring.unregister_event_time_span_listener(listener)
    write_json(path, {"traceEvents": list(_trace_events([(started, time.time(), title, {}), *spans], started))})


def step_spans(path: Path) -> list[StepSpan]:
    """Return the steps in a trace, for a run's timeline."""
    with suppress(OSError, ValueError):
        steps = (event for event in read_json(path)["traceEvents"] if event["name"] == event["args"].get("step"))
        return [
            StepSpan(
                step=x["name"],
                lane=x["tid"],
                start=x["ts"] / 1e6,
                seconds=x["dur"] / 1e6,
                status=x["args"].get("status", ""),
            )
            for x in steps
        ]
    return []


def _trace_events(spans: list[Span], origin: float) -> Iterator[dict[str, Any]]:
    """Spans that overlap get lanes of their own."""
    free_from: list[float] = []
    for start, end, name, metadata in sorted(spans, key=lambda span: span[0]):
        lane = next((lane for lane, free in enumerate(free_from) if free <= start), len(free_from))
        free_from[lane : lane + 1] = [end]
        microseconds = {"ts": round((start - origin) * 1e6), "dur": round((end - start) * 1e6)}
        yield {"name": name, "ph": "X", "pid": 1, "tid": lane, **microseconds, "args": metadata}
