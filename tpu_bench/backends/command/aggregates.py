"""Google Benchmark lists the mean, median, stddev and cv of its repetitions as if they were further repetitions."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from tpu_bench.errors import InputError, Location

_REPETITION, _FAILED, _SPREADS = "repetition", "failed", {"stddev", "cv"}
_JSON_ROW = re.compile(r'\{(?:[^{}"]|"(?:[^"\\\n]|\\.)*")*\}')
_TIME_UNIT = r'"time_unit":\s*"(\w+)"'
_LINE = re.compile(r'(?m)^"?([^\s",][^"\n]*?)(?<!\s)(?="|[ \t]+[\d.e+-]+\s|,[\d.]+$).*\n?')  # a name may hold spaces


def without_aggregates(
    read: Callable[[str], list[float]], text: str, file: str, metric: Mapping[str, Any], notes: list[str]
) -> list[float]:
    """Return what `read` finds. If that mixes kinds of row, only the repetitions count."""
    if not any(word in text for word in ('"aggregate_name"', "_stddev", '"error_occurred"', '"time_unit"')):
        return read(text)
    kinds, only = _rows_of(text)

    def found(kind: str | None) -> list[float]:
        with suppress(InputError):
            return read(only(kind))
        return []

    in_no_row = found(None)
    mixed = [kind for kind in kinds if found(kind) not in ([], in_no_row)]
    if _FAILED in mixed:
        raise InputError("a benchmark that it reads has `error_occurred`", Location(file))
    if metric.get("is_time") and mixed:
        _check_unit(read, text, metric["unit"], file)
    is_a_spread = bool(metric.get("is_time") and mixed and _SPREADS.issuperset(mixed))
    if (len(mixed) < 2 or metric.get("take") == "first") and not is_a_spread:
        return read(text)
    if _REPETITION not in mixed:
        example = "jmespath: \"benchmarks[?aggregate_name == 'mean'].real_time\""
        problem = f"mixes the aggregate rows {', '.join(mixed)}" if mixed[1:] else f"is the {mixed[0]} row, and no time"
        raise InputError(f"this {problem}; pick one, as in {example}", Location(file))
    notes.append(f"the aggregate rows {', '.join(kind for kind in mixed if kind != _REPETITION)} are left out")
    return found(_REPETITION)


def _check_unit(read: Callable[[str], list[float]], text: str, unit: str, file: str) -> None:
    """Each row has its own unit, so it counts only where the metric finds something else without those rows."""
    for other in sorted(set(re.findall(_TIME_UNIT, text)) - {re.sub("[\u00b5\u03bc]", "u", unit.lower())}):

        def blanked(row: re.Match[str], other: str = other) -> str:
            return "{}" if other in re.findall(_TIME_UNIT, row[0]) else row[0]

        with suppress(InputError):
            if read(_JSON_ROW.sub(blanked, text)) == read(text):
                continue
        raise InputError(f"`unit` is {unit}, but its `time_unit` is {other}", Location(file))


def _rows_of(text: str) -> tuple[list[str], Callable[[str | None], str]]:
    """Return the kinds of row, and what blanks all rows but those of one kind."""
    is_json = '"benchmarks"' in text or '"aggregate_name"' in text
    pattern = _JSON_ROW if is_json else _LINE

    def field(row: re.Match[str], name: str) -> str:
        return found[1] if (found := re.search(rf'"{name}":\s*"?((?<=")[^"]*|\w+)', row[0])) else ""

    def name_of(row: re.Match[str]) -> str:
        return field(row, "name") if is_json else row[1].split()[-1]  # a log may put the time before each line

    repeated = {
        name.removesuffix("_stddev") for name in map(name_of, pattern.finditer(text)) if name.endswith("_stddev")
    }

    def kind_of(row: re.Match[str]) -> str | None:
        if is_json and field(row, "error_occurred") == "true":
            return _FAILED
        if is_json and (kind := field(row, "aggregate_name")):
            return kind
        name, _, suffix = name_of(row).rpartition("_")
        if name in repeated and name_of(row) not in repeated and field(row, "run_type") != "iteration":
            return suffix
        is_a_row = name_of(row) in repeated or (is_json and (field(row, "run_type") or field(row, "time_unit")))
        return _REPETITION if is_a_row else None

    def only(kind: str | None) -> str:
        return pattern.sub(lambda row: row[0] if kind_of(row) in (None, kind) else "{}" * is_json, text)

    return list(dict.fromkeys(filter(None, map(kind_of, pattern.finditer(text))))), only
