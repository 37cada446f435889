"""Lines up the rows of two sides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from tpu_bench.errors import InputError
from tpu_bench.results.record import OK, Record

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

    def place(record: Record) -> tuple[str, ...]:
        return record.table, record.name, record.prec.upper(), "" if any_target else record.target.lower()

    for olds, news in _grouped(old, new, place):
        shapeless = [record for record in news if not record.shape and record.status != OK]
        for same_old, same_new in _grouped(
            olds, [row for row in news if row not in shapeless or not olds], lambda row: row.shape.lower()
        ):
            if len(same_old) <= 1 and len(same_new) <= 1:
                groups = [(same_old, same_new)]
            else:
                groups = list(_grouped(same_old, same_new, lambda row: (row.threads, row.variables)))
            for a, b in groups:
                # A row that failed may not know its shape.
                yield from ((x, y or next(iter(shapeless), None)) for x, y in zip_longest(a, b))


def _grouped(
    old: Sequence[Record], new: Sequence[Record], key: Callable[[Record], object]
) -> Iterator[tuple[list[Record], list[Record]]]:
    groups: dict[object, tuple[list[Record], list[Record]]] = defaultdict(lambda: ([], []))
    for side, records in ((1, new), (0, old)):
        for record in records:
            groups[key(record)][side].append(record)
    yield from groups.values()
