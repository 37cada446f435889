"""Searches for few layers that are enough, among layers that are ranked by suspicion."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence


def ever_fewer(groups: Sequence[Sequence[str]], is_enough: Callable[[frozenset[str]], bool]) -> Iterator[list[str]]:
    """Yield choices that are enough, each smaller than the last. In the final one, no single layer can be spared."""

    def first(count: int) -> list[str]:
        return list(dict.fromkeys(name for group in groups[:count] for name in group))

    too_few, enough = 0, 1
    while not is_enough(frozenset(first(enough))):
        if enough >= len(groups):
            return
        too_few, enough = enough, min(2 * enough, len(groups))
    yield (chosen := first(enough))
    while enough - too_few > 1:
        if is_enough(frozenset(first(middle := (too_few + enough) // 2))):
            enough = middle
            yield (chosen := first(enough))
        else:
            too_few = middle
    # Long runs go first, since most of a long list is there only for its rank.
    length = max(1, len(chosen) // 4)
    while True:
        before = chosen
        for start in reversed(range(0, len(before), length)):
            rest = [name for name in chosen if name not in before[start : start + length]]
            if rest and is_enough(frozenset(rest)):
                yield (chosen := rest)
        if length == 1 and chosen == before:
            return
        length = max(1, length // 2)
