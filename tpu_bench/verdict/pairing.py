"""Lines up the rows of two sides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest

from tpu_bench.errors import InputError
from tpu_bench.results.record import OK, Record, RowKey

Pair = tuple[Record | None, Record | None]
Sides = tuple[list[Record], list[Record]]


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
        key = record.key._replace(case="", shape="", threads="", variables=(), artifact="")
        return key._replace(target="") if any_target else key

    for olds, news in _grouped(old, new, loose_key):
        shapeless = [row for row in news if olds and not row.shape and row.status != OK]
        shaped = [row for row in news if not olds or row.shape or row.status == OK]
        for same_shape in _grouped(olds, shaped, lambda row: row.key.shape):
            for same_loop in _if_several(same_shape, lambda row: (row.threads, row.variables)):
                # Tables and runs of format 1 name no artifact, and another target's may have another name.
                is_named = not any_target and all(row.artifact for side in same_loop for row in side)
                for a, b in _if_several(same_loop, lambda row: row.artifact) if is_named else [same_loop]:
                    yield from ((x, y or _failure_of(x, shapeless)) for x, y in zip_longest(a, b))


def _failure_of(old: Record, shapeless: Sequence[Record]) -> Record | None:
    return next((row for row in shapeless if row.artifact == old.artifact), shapeless[0] if shapeless else None)


def _if_several(sides: Sides, key: Callable[[Record], object]) -> Iterable[Sides]:
    """If each side has just one row, those are compared whatever their keys."""
    return _grouped(*sides, key) if max(map(len, sides)) > 1 else [sides]


def _grouped(old: Sequence[Record], new: Sequence[Record], key: Callable[[Record], object]) -> Iterator[Sides]:
    groups: dict[object, Sides] = defaultdict(lambda: ([], []))
    for side, records in ((1, new), (0, old)):
        for record in records:
            groups[key(record)][side].append(record)
    yield from groups.values()
