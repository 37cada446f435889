"""Lines up the rows of two sides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from tpu_bench.errors import InputError
from tpu_bench.results.record import OK, Record, RowKey

Pair = tuple[Record | None, Record | None]


def pair_up(old: Sequence[Record], new: Sequence[Record], any_target: bool) -> Iterator[Pair]:
    """A row with no partner is paired with None."""
    # tpu-perf's tables name no target.
    if not any_target and not all(record.target for record in (*old, *new)):
        any_target = True
        if len(targets := {record.target.lower() for record in (*old, *new) if record.status == OK} - {""}) > 1:
            raise InputError(
                f"one side names no target, and the other has {', '.join(sorted(targets))}; choose with --target"
            )

    def loose_key(record: Record) -> RowKey:
        """A table does not name the case, a failed row may not know its shape, and threads may have been changed."""
        key = record.key
        return key._replace(case="", target="" if any_target else key.target, shape="", threads="", variables=())

    for olds, news in _grouped(old, new, loose_key):
        shapeless = next((row for row in news if olds and not row.shape and row.status != OK), None)
        shaped = [row for row in news if not olds or row.shape or row.status == OK]
        for same_shape in _grouped(olds, shaped, lambda row: row.key.shape):
            is_swept = max(map(len, same_shape)) > 1
            for a, b in _grouped(*same_shape, lambda row: (row.threads, row.variables)) if is_swept else [same_shape]:
                yield from ((x, y or shapeless) for x, y in zip_longest(a, b))


def _grouped(
    old: Sequence[Record], new: Sequence[Record], key: Callable[[Record], object]
) -> Iterator[tuple[list[Record], list[Record]]]:
    groups: dict[object, tuple[list[Record], list[Record]]] = defaultdict(lambda: ([], []))
    for side, records in ((1, new), (0, old)):
        for record in records:
            groups[key(record)][side].append(record)
    yield from groups.values()
