"""Events for observers, with the names and behaviour of `jax.monitoring`.

Listeners only watch: removing all of them changes no result.
"""

from __future__ import annotations

import importlib
import inspect
import json
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

RELAY_VARIABLE = "TPU_BENCH_EVENTS"  # in a step: the file through which its events reach tpu-bench

Listener = Callable[..., object]
Metadata = str | int | float


class _Subscription(NamedTuple):
    callback: Listener
    keywords: frozenset[str] | None  # None: it takes any


def _keywords_taken_by(callback: Listener, positional: int) -> frozenset[str] | None:
    try:
        parameters = list(inspect.signature(callback).parameters.values())
    except (TypeError, ValueError):
        return frozenset()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return frozenset(
        parameter.name
        for index, parameter in enumerate(parameters)
        if parameter.kind is parameter.KEYWORD_ONLY
        or (parameter.kind is parameter.POSITIONAL_OR_KEYWORD and index >= positional)
    )


class _Channel:
    """The listeners for one kind of event."""

    def __init__(self, recorder: str, positional: int) -> None:
        self._recorder, self._positional = recorder, positional
        self._lock = threading.RLock()
        self._subscriptions: tuple[_Subscription, ...] = ()  # replaced whole, so `emit` needs no lock

    def register(self, callback: Listener) -> None:
        """Call `callback` for each later event of this kind."""
        subscription = _Subscription(callback, _keywords_taken_by(callback, self._positional))
        with self._lock:
            self._subscriptions += (subscription,)

    def unregister(self, callback: Listener) -> None:
        """Stop calling `callback`; an AssertionError if it is not registered."""
        with self._lock:
            callbacks = self.callbacks()
            if callback not in callbacks:
                raise AssertionError(f"{callback!r} is not registered")
            self.unregister_at(callbacks.index(callback))

    def unregister_at(self, index: int) -> None:
        """Stop calling the listener at `index`, which may count from the end; an AssertionError if there is none."""
        with self._lock:
            if not -len(subscriptions := list(self._subscriptions)) <= index < len(subscriptions):
                raise AssertionError(f"there is no listener at {index}")
            del subscriptions[index]
            self._subscriptions = tuple(subscriptions)

    def callbacks(self) -> list[Listener]:
        """Return a copy of the list of listeners."""
        return [subscription.callback for subscription in self._subscriptions]

    def clear(self) -> None:
        with self._lock:
            self._subscriptions = ()

    def emit(self, event: str, /, *values: float, **metadata: Metadata) -> None:
        if relay := os.environ.get(RELAY_VARIABLE):
            message = {"recorder": self._recorder, "event": event, "values": values, "metadata": metadata}
            # One write in append mode, so that the lines of several processes do not mix.
            with suppress(OSError, TypeError, ValueError), open(relay, "ab", buffering=0) as file:
                file.write(f"{json.dumps(message, default=_plain)}\n".encode())
        for callback, keywords in self._subscriptions:
            taken = metadata if keywords is None else {key: metadata[key] for key in keywords & metadata.keys()}
            try:
                callback(event, *values, **taken)
            except Exception:
                logging.getLogger("tpu_bench").exception("the listener %r failed on %s", callback, event)


def _plain(value: object) -> object:
    """NumPy's and JAX's scalars are numbers."""
    return float(value) if hasattr(value, "__float__") else str(value)


_events = _Channel("record_event", 1)
_durations = _Channel("record_event_duration_secs", 2)
_time_spans = _Channel("record_event_time_span", 3)
_scalars = _Channel("record_scalar", 2)
_forwards_jax = threading.Lock()  # held for good by the first call


def record_event(event: str, **metadata: Metadata) -> None:
    _events.emit(event, **metadata)


def record_event_duration_secs(event: str, duration: float, **metadata: Metadata) -> None:
    _durations.emit(event, duration, **metadata)


def record_event_time_span(event: str, start_time: float, end_time: float, **metadata: Metadata) -> None:
    _time_spans.emit(event, start_time, end_time, **metadata)


def record_scalar(event: str, value: float, **metadata: Metadata) -> None:
    _scalars.emit(event, value, **metadata)


def clear_event_listeners() -> None:
    for channel in (_events, _durations, _time_spans, _scalars):
        channel.clear()


def forward_jax_events() -> None:
    """Record each of JAX's own events here too, such as its compile times. A second call does nothing."""
    theirs = importlib.import_module("jax.monitoring")
    if _forwards_jax.acquire(blocking=False):
        theirs.register_event_listener(record_event)
        theirs.register_event_duration_secs_listener(record_event_duration_secs)
        theirs.register_event_time_span_listener(record_event_time_span)
        theirs.register_scalar_listener(record_scalar)


register_event_listener = _events.register
register_event_duration_secs_listener = _durations.register
register_event_time_span_listener = _time_spans.register
register_scalar_listener = _scalars.register

unregister_event_listener = _events.unregister
unregister_event_duration_listener = _durations.unregister
unregister_event_time_span_listener = _time_spans.unregister
unregister_scalar_listener = _scalars.unregister

get_event_listeners = _events.callbacks
get_event_duration_listeners = _durations.callbacks
get_event_time_span_listeners = _time_spans.callbacks
get_scalar_listeners = _scalars.callbacks
# JAX keeps these for tests, and listeners that come from there may call them.
_unregister_event_listener_by_callback = _events.unregister
_unregister_event_duration_listener_by_callback = _durations.unregister
_unregister_event_duration_listener_by_index = _durations.unregister_at
