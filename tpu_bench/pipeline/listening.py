"""The listeners that a user asks for: a zoo's own, and `--events`."""

from __future__ import annotations

import json
import math
import pkgutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from tpu_bench import monitoring
from tpu_bench.errors import InputError
from tpu_bench.system.redaction import redact
from tpu_bench.tree.zoo import Zoo

# How to register a listener of each kind, how to remove it, and the names of the values that it gets.
_KINDS = {
    "event": (monitoring.register_event_listener, monitoring.unregister_event_listener, ()),
    "duration": (
        monitoring.register_event_duration_secs_listener,
        monitoring.unregister_event_duration_listener,
        ("seconds",),
    ),
    "time_span": (
        monitoring.register_event_time_span_listener,
        monitoring.unregister_event_time_span_listener,
        ("start", "end"),
    ),
    "scalar": (monitoring.register_scalar_listener, monitoring.unregister_scalar_listener, ("value",)),
}
_writing = threading.Lock()


@contextmanager
def listening(zoo: Zoo, events: Path | None) -> Iterator[None]:
    listeners = [(kind, _imported(name, zoo)) for kind, names in zoo.listeners.items() for name in names]
    with ExitStack() as stack:
        if events:
            events.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(events.open("w", buffering=1))
            listeners += [(kind, partial(_write, file, kind)) for kind in _KINDS]
        for kind, listener in listeners:
            register, unregister, _ = _KINDS[kind]
            register(listener)
            stack.callback(unregister, listener)
        yield


def _imported(name: str, zoo: Zoo) -> Callable[..., object]:
    sys.path.append(str(zoo.root))  # last, so that a folder of the zoo hides no library
    try:
        listener: Callable[..., object] = pkgutil.resolve_name(name)
    except Exception as error:  # it is the zoo's own code
        raise InputError(
            f"the listener {name!r} does not load: {type(error).__name__}: {error}", zoo.listeners_at
        ) from error
    if not callable(listener):
        raise InputError(f"the listener {name!r} is not a function", zoo.listeners_at)
    return listener


def _write(file: TextIO, kind: str, event: str, /, *values: float, **metadata: object) -> None:
    def valid(data: dict[str, object]) -> dict[str, object]:
        return {
            key: str(each) if isinstance(each, float) and not math.isfinite(each) else each
            for key, each in data.items()
        }

    named = valid(dict(zip(_KINDS[kind][2], values, strict=True)))
    line = json.dumps(
        {"time": time.time(), "kind": kind, "event": event, **named, "metadata": valid(metadata)}, default=str
    )
    with _writing:
        file.write(f"{redact(line)}\n")
