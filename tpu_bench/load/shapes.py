"""How much load is applied: a number of users, or the times at which requests are due."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any, NamedTuple

from tpu_bench.errors import InputError, Location, warn
from tpu_bench.system.delimited import read_lines
from tpu_bench.system.files import MIB, parse_json, read_text
from tpu_bench.system.numerals import Comma, read_number

MAX_TRACE_BYTES = 256 * MIB
MAX_REQUESTS = 5_000_000


class Arrival(NamedTuple):
    second: float
    output_tokens: int | None = None  # a trace may say


class Level(NamedTuple):
    name: str
    duration: float
    users: int = 0  # of a closed loop
    rate: float = 0  # the mean, of an open one
    arrivals: Sequence[Arrival] = ()


def levels_of(options: Mapping[str, Any]) -> list[Level]:
    if "trace" in options:
        whole = read_trace(options["trace"])
        arrivals = [each for each in whole if each.second < options.get("duration", math.inf)]
        if late := len(whole) - len(arrivals):
            span = f"the trace spans {whole[-1].second:g} s"
            warn(f"{late:,} of {len(whole):,} requests lie past `duration`; {span}", Location(options["trace"]))
        duration = options.get("duration") or arrivals[-1].second * len(arrivals) / max(1, len(arrivals) - 1) or 1
        return [Level("trace", duration, rate=len(arrivals) / duration, arrivals=arrivals)]
    if "ramp" in options:
        low, high = options["ramp"]["from"], options["ramp"]["to"]
        return [_open_loop(f"ramp={low:g}-{high:g}", low, high, options)]
    return [level_at(amount, options) for amount in options.get("concurrency") or options["rate"]]


def level_at(amount: float, options: Mapping[str, Any]) -> Level:
    if "concurrency" in options:
        return Level(f"users={amount:.0f}", options["duration"], users=int(amount))
    return _open_loop(f"rate={amount:g}", amount, amount, options)


def _open_loop(name: str, first: float, last: float, options: Mapping[str, Any]) -> Level:
    """The rate goes evenly from `first` to `last`. A request is due whenever the rate's integral reaches its mark."""
    duration, generator = options["duration"], random.Random(options.get("seed", 0))
    if (total := (first + last) / 2 * duration) > MAX_REQUESTS:
        raise InputError(f"{name} for {duration:g} s passes the limit of {MAX_REQUESTS:,} requests")
    gaps = (generator.expovariate(1) if options.get("arrivals") == "poisson" else 1 for _ in itertools.count())
    marks = itertools.takewhile(lambda mark: mark < total - 1e-9, itertools.accumulate(gaps, initial=0.0))
    growth = (last - first) / duration
    seconds = (mark and 2 * mark / (first + math.sqrt(max(0, first**2 + 2 * growth * mark))) for mark in marks)
    return Level(name, duration, rate=(first + last) / 2, arrivals=list(map(Arrival, seconds)))


def read_trace(file: str) -> list[Arrival]:
    """The first request is due at once."""
    arrivals = [Arrival(_second(row["timestamp"], where), _tokens(row, where)) for row, where in _rows(file)]
    arrivals.sort(key=lambda each: each.second)
    if not arrivals:
        raise InputError("the trace holds no request", Location(file))
    return [each._replace(second=each.second - arrivals[0].second) for each in arrivals]


def _rows(file: str) -> Iterator[tuple[dict[str, Any], Location]]:
    text = read_text(file, MAX_TRACE_BYTES)
    if text.lstrip().startswith("{"):
        places = ((Location(file, number), line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
        rows = [(parse_json(line, where), where) for where, line in places]
    else:
        lines = read_lines(text, file)
        headers = (index for index, line in enumerate(lines[:20]) if "timestamp" in map(str.lower, line.cells))
        start = next(headers, None)
        titles = ["timestamp"] if start is None else lines[start].cells
        rows = []
        for line in lines[0 if start is None else start + 1 :]:
            if len(line.cells) > len(titles):
                message = "this line has more cells than there are titles; one column must be `timestamp`"
                raise InputError(message, line.where)
            rows.append((dict(zip(titles, line.cells, strict=False)), line.where))
    for row, where in rows:
        row = {key.lower().replace(" ", "_"): value for key, value in row.items()} if isinstance(row, dict) else {}
        if "timestamp" not in row:
            raise InputError("this line has no `timestamp`", where)
        yield row, where


def _second(value: object, where: Location) -> float:
    if ":" not in str(value):
        return read_number(str(value), "`timestamp`", where, Comma.MAY_BE_DECIMAL)
    try:
        moment = datetime.fromisoformat(str(value).replace("Z", "+00:00"))
    except ValueError:
        raise InputError(f"`timestamp` must be seconds or an ISO 8601 time, not {value!r}", where) from None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def _tokens(row: Mapping[str, Any], where: Location) -> int | None:
    if (written := row.get("output_tokens", row.get("generatedtokens"))) in (None, ""):  # the second is Azure's
        return None
    if (tokens := read_number(str(written), "`output_tokens`", where)) < 1 or tokens % 1:
        raise InputError("`output_tokens` must be a whole number above 0", where)
    return int(tokens)
