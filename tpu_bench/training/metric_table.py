"""Reads one key's values from JSON Lines or a CSV, from either end."""

from __future__ import annotations

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tpu_bench.errors import InputError, Location, suggestion, warn
from tpu_bench.system.numerals import Comma, read_float
from tpu_bench.training.lines import Lines

STEP = "step"


_LINES_BEFORE_DOUBT = 2000  # without the key, after which it is looked for in the whole file at once


_TITLE_LINES = 20


class Point(NamedTuple):
    step: float | None
    value: float  # it may be NaN or infinite


def no_such_key(key: str, keys: Iterable[str], path: str) -> InputError:
    return InputError(
        f"there is no value of {key!r}{suggestion(key, keys, cutoff=0) or '; the file holds none'}", Location(path)
    )


class Table:
    def __init__(self, path: str | Path) -> None:
        self._lines = Lines(path)
        self._start = [line.strip(" \r") for _, line in islice(self._lines.forwards(), 1000) if line.strip()][
            :_TITLE_LINES
        ]
        self._is_json = str(path).lower().endswith((".jsonl", ".json")) or any(
            line.lstrip().startswith("{") for line in self._start
        )
        self._comma = Comma.UNKNOWN

    def points(self, key: str, backwards: bool) -> Iterator[Point]:
        lines, found = self._lines, False
        parse = _json_row if self._is_json else self._csv_reader(key)
        keys: dict[str, None] = {}
        for count, (mark, line, is_last) in enumerate(self._written(backwards)):
            try:
                if key in (row := parse(line)):
                    found = True
                    step = row.get(STEP)
                    yield Point(None if step is None else self._number(step, STEP), self._number(row[key], key))
            except _Cut as error:
                if not is_last:
                    raise InputError(str(error), lines.where(mark)) from None
                warn("the last line is cut short, and is skipped", Location(lines.path))
                continue
            except InputError as error:
                raise InputError(error.message, lines.where(mark)) from None
            if not found:
                keys |= dict.fromkeys(row if len(keys) < 1000 else ())
                spellings = (key, json.dumps(key)[1:-1], key.replace("/", "\\/"))
                if count == _LINES_BEFORE_DOUBT and not lines.holds(
                    *(f'"{each}"' if self._is_json else each for each in spellings)
                ):
                    break
        if not found:
            raise no_such_key(key, keys, lines.path)

    def last_step(self) -> float | None:
        parse = _json_row if self._is_json else self._csv_reader(STEP)
        for _, line, _ in islice(self._written(backwards=True), 2):
            with suppress(_Cut):
                return self._number(row[STEP], STEP) if STEP in (row := parse(line)) else None
        return None

    def _written(self, backwards: bool) -> Iterator[tuple[int, str, bool]]:
        """Yield the lines that are not blank, each with its mark and whether it is the file's last."""
        written = (
            (mark, text)
            for mark, line in (self._lines.backwards() if backwards else self._lines.forwards())
            if (text := line.strip(" \r\0\x1a")).strip()
        )
        if backwards:
            yield from ((mark, text, index == 0) for index, (mark, text) in enumerate(written))
        elif earlier := next(written, None):
            for line in written:
                yield *earlier, False
                earlier = line
            yield *earlier, True

    def _csv_reader(self, key: str) -> Callable[[str], Mapping[str, Any]]:
        def split(line: str, separator: str) -> list[str]:
            try:
                return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            except csv.Error as error:
                raise InputError(f"this is not valid CSV: {error}") from None

        headers = [
            (number, separator, split(line, separator))
            for number, line in enumerate(self._start)
            for separator in ",;\t"
        ]
        fitting = [header for header in headers if key.lower() in map(str.lower, header[2])]
        if not fitting:
            raise no_such_key(
                key,
                [title for number, _, cells in headers if number < 3 and len(cells) > 1 for title in cells],
                self._lines.path,
            )
        number, separator, titles = fitting[0]
        place = titles.index(key) if key in titles else [title.lower() for title in titles].index(key.lower())
        titles = [
            key if index == place else STEP if title.lower() == STEP else f"column {index}"
            for index, title in enumerate(titles)
        ]
        if key != STEP and place == len(titles) - 1 and next(self._lines.backwards())[1].strip():
            warn("the last line has no line end, so its last value may be cut short", Location(self._lines.path))
        ends = [*self._start, *(line.strip() for _, line in islice(self._lines.backwards(), _TITLE_LINES))]
        above, self._comma = set(self._start[: number + 1]), Comma.in_table("\n".join(ends), separator)

        def parse(line: str) -> Mapping[str, Any]:
            if line in above:
                return {}
            if len(cells := split(line, separator)) != len(titles) and any(cells):
                problem = f"this line has {len(cells)} cells, but there are {len(titles)} columns"
                raise _Cut(problem) if len(cells) < len(titles) else InputError(problem)
            return {title: cell for title, cell in zip(titles, cells, strict=False) if cell}

        return parse

    def _number(self, value: Any, key: str) -> float:
        return (
            value
            if isinstance(value, float)
            else read_float(value if isinstance(value, str) else json.dumps(value), f"`{key}`", None, self._comma)
        )


class _Cut(Exception):
    """A line stops before its end."""


def _json_row(line: str) -> Mapping[str, Any]:
    try:
        if isinstance(row := json.loads(line, parse_int=float), dict):
            return row
    except (ValueError, RecursionError) as error:
        problem = f"this is not valid JSON: {getattr(error, 'msg', 'it is nested too deeply')}"
        problem += "; for Hugging Face's Trainer, give its trainer_state.json" * line.startswith("{'")
        raise (_Cut(problem) if line.startswith("{") and not line.endswith("}") else InputError(problem)) from None
    raise InputError("each line must be a JSON object")
