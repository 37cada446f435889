"""Events for observers, with the names and behaviour of `jax.monitoring`.

Listeners only watch: removing all of them changes no result.
"""

from __future__ import annotations

import inspect
import logging
import threading
from collections.abc import Callable
from typing import NamedTuple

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

    def __init__(self, positional: int) -> None:
        self._positional = positional
        self._lock = threading.Lock()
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
            index = callbacks.index(callback)
            self._subscriptions = self._subscriptions[:index] + self._subscriptions[index + 1 :]

    def callbacks(self) -> list[Listener]:
        """Return a copy of the list of listeners."""
        return [subscription.callback for subscription in self._subscriptions]

    def clear(self) -> None:
        with self._lock:
            self._subscriptions = ()

    def emit(self, event: str, *values: float, **metadata: Metadata) -> None:
        for callback, keywords in self._subscriptions:
            taken = metadata if keywords is None else {key: metadata[key] for key in keywords & metadata.keys()}
            try:
                callback(event, *values, **taken)
            except Exception:
                logging.getLogger("tpu_bench").exception("the listener %r failed on %s", callback, event)


_events, _durations, _time_spans, _scalars = _Channel(1), _Channel(2), _Channel(3), _Channel(2)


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
