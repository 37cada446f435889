"""Reads one key's values from JSON Lines or a CSV, from either end."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tpu_bench.errors import InputError, Location, suggestion, warn
from tpu_bench.system.delimited import MAX_TITLE_LINES, find_header, split_line
from tpu_bench.system.numerals import Comma, read_float
from tpu_bench.training.lines import Lines

STEP = "step"
_LINES_BEFORE_SEARCH = 2000  # without the key, after which the whole file is searched for it at once


class Point(NamedTuple):
    step: float | None
    value: float  # it may be NaN or infinite


def no_such_key(key: str, keys: Iterable[str], path: str) -> InputError:
    hint = suggestion(key, keys, cutoff=0) or "; the file holds none"
    return InputError(f"there is no value of {key!r}{hint}", Location(path))


class Table:
    def __init__(self, path: str | Path) -> None:
        self._lines = Lines(path)
        start = (line.strip(" \r") for _, line in islice(self._lines.forwards(), 1000) if line.strip())
        self._start = list(islice(start, MAX_TITLE_LINES))
        has_object = any(line.lstrip().startswith("{") for line in self._start)
        self._is_json = has_object or str(path).lower().endswith((".jsonl", ".json"))
        self._comma = Comma.UNKNOWN

    def points(self, key: str, backwards: bool) -> Iterator[Point]:
        lines, found = self._lines, False
        parse = _json_row if self._is_json else self._csv_reader(key)
        keys: dict[str, None] = {}
        quote = '"' * self._is_json
        spellings = [quote + each + quote for each in (key, json.dumps(key)[1:-1], key.replace("/", "\\/"))]
        for count, (mark, line, is_last) in enumerate(self._non_blank(backwards)):
            try:
                if key in (row := parse(line)):
                    found = True
                    step = row.get(STEP)
                    yield Point(None if step is None else self._number(step, STEP), self._number(row[key], key))
            except _TruncatedLine as error:
                if not is_last:
                    raise InputError(str(error), lines.where(mark)) from None
                warn("the last line is cut short, and is skipped", Location(lines.path))
                continue
            except InputError as error:
                raise InputError(error.message, lines.where(mark)) from None
            if not found:
                keys |= dict.fromkeys(row if len(keys) < 1000 else ())
                if count == _LINES_BEFORE_SEARCH and not lines.holds(*spellings):
                    break
        if not found:
            raise no_such_key(key, keys, lines.path)

    def last_step(self) -> float | None:
        parse = _json_row if self._is_json else self._csv_reader(STEP)
        for _, line, _ in islice(self._non_blank(backwards=True), 2):
            with suppress(_TruncatedLine):
                return self._number(row[STEP], STEP) if STEP in (row := parse(line)) else None
        return None

    def _non_blank(self, backwards: bool) -> Iterator[tuple[int, str, bool]]:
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
        if not (header := find_header(self._start, lambda titles: key.lower() in titles)):
            titles = [title for line in self._start[:3] for title in re.split("[,;\t]", line) if title != line]
            raise no_such_key(key, (title.strip(' "') for title in titles), self._lines.path)
        titles, number, separator = header
        place = titles.index(key) if key in titles else [title.lower() for title in titles].index(key.lower())
        titles = [
            key if index == place else STEP if title.lower() == STEP else f"column {index}"
            for index, title in enumerate(titles)
        ]
        if key != STEP and place == len(titles) - 1 and next(self._lines.backwards())[1].strip():
            warn("the last line has no line end, so its last value may be cut short", Location(self._lines.path))
        ends = [*self._start, *(line.strip() for _, line in islice(self._lines.backwards(), MAX_TITLE_LINES))]
        above, self._comma = set(self._start[:number]), Comma.in_table("\n".join(ends), separator)

        def parse(line: str) -> Mapping[str, Any]:
            if line in above:
                return {}
            try:
                cells = split_line(line, separator)
            except InputError as error:  # it may end inside quotes
                raise _TruncatedLine(error.message) from None
            if len(cells) != len(titles) and any(cells):
                problem = f"this line has {len(cells)} cells, but there are {len(titles)} columns"
                raise _TruncatedLine(problem) if len(cells) < len(titles) else InputError(problem)
            return {title: cell for title, cell in zip(titles, cells, strict=False) if cell}

        return parse

    def _number(self, value: Any, key: str) -> float:
        if isinstance(value, float):
            return value
        return read_float(value if isinstance(value, str) else json.dumps(value), f"`{key}`", None, self._comma)


class _TruncatedLine(Exception):
    """A line stops before its end."""


def _json_row(line: str) -> Mapping[str, Any]:
    try:
        if isinstance(row := json.loads(line, parse_int=float), dict):
            return row
    except (ValueError, RecursionError) as error:
        problem = f"this is not valid JSON: {getattr(error, 'msg', 'it is nested too deeply')}"
        problem += "; for Hugging Face's Trainer, give its trainer_state.json" * line.startswith("{'")
        raise (
            _TruncatedLine(problem) if line.startswith("{") and not line.endswith("}") else InputError(problem)
        ) from None
    raise InputError("each line must be a JSON object")
