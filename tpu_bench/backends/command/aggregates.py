"""Google Benchmark lists the mean, median, stddev and cv of its repetitions as if they were further repetitions."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress

from tpu_bench.errors import InputError, Location, note

_REPETITION = "repetition"
_JSON_ROW = re.compile(r"\{[^{}]*\}")
_JSON_KIND = re.compile(r'"aggregate_name":\s*"([^"]+)"|"run_type":\s*"iteration"')
_LINE = re.compile(r'(?m)^"?([^\s",][^"\n]*?)(?<!\s)(?="|[ \t]+[\d.e+-]+\s|,[\d.]+$).*\n?')  # a name may hold spaces


def without_aggregates(read: Callable[[str], list[float]], text: str, file: str) -> list[float]:
    """Return what `read` finds. If that mixes kinds of row, only the repetitions count."""
    if '"aggregate_name"' not in text and "_stddev" not in text:
        return read(text)
    kinds, only = _rows_of(text)

    def found(kind: str | None) -> list[float]:
        with suppress(InputError):
            return read(only(kind))
        return []

    in_no_row = found(None)
    mixed = [kind for kind in kinds if found(kind) not in ([], in_no_row)]
    if len(mixed) < 2:
        return read(text)
    if _REPETITION not in mixed:
        example = "jmespath: \"benchmarks[?aggregate_name == 'mean'].real_time\""
        raise InputError(f"this mixes the aggregate rows {', '.join(mixed)}; pick one, as in {example}", Location(file))
    note(f"the aggregate rows {', '.join(kind for kind in mixed if kind != _REPETITION)} are left out")
    return found(_REPETITION)


def _rows_of(text: str) -> tuple[list[str], Callable[[str | None], str]]:
    """Return the kinds of row, and what blanks all rows but those of one kind."""
    is_json = '"aggregate_name"' in text
    pattern = _JSON_ROW if is_json else _LINE
    repeated = {row[1].removesuffix("_stddev") for row in _LINE.finditer(text) if row[1].endswith("_stddev")}

    def kind_of(row: re.Match[str]) -> str | None:
        if is_json:
            return (kind[1] or _REPETITION) if (kind := _JSON_KIND.search(row[0])) else None
        name, _, suffix = row[1].rpartition("_")
        return _REPETITION if row[1] in repeated else suffix if name in repeated else None

    def only(kind: str | None) -> str:
        return pattern.sub(lambda row: row[0] if kind_of(row) in (None, kind) else "{}" * is_json, text)

    return list(dict.fromkeys(filter(None, map(kind_of, pattern.finditer(text))))), only
