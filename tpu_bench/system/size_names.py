"""Sizes that are given by their names, as in `{batch: 1, sequence: 128, past: 0}`."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

Sizes = Mapping[str, int]
BATCH, SEQUENCE, PAST = "batch", "sequence", "past"
_ALIASES = {"b": BATCH, "bs": BATCH, "seq": SEQUENCE, "past_sequence": PAST, "past_seq": PAST}
_WHOLE_SEQUENCE = ("total_sequence", "total_seq", "past+1")  # Optimum writes the last for a mask of any length


def plain_name(name: str) -> str:
    """`batch_size` is `batch`, and `past_sequence_length` is `past`."""
    stem = re.sub(r"(?<=.)_(size|length|len)$", "", name.strip().lower())
    return _ALIASES.get(stem, stem)


def terms(written: str) -> list[list[str]]:
    """Read a model's name for a size as a sum of products."""
    found = [[plain_name(factor) for factor in term.split("*")] for term in written.split("+")]
    return [[PAST], [SEQUENCE]] if "+".join(map("*".join, found)) in _WHOLE_SEQUENCE else found


def names_in(written: str) -> list[str]:
    return [factor for term in terms(written) for factor in term if not factor.isdecimal()]


def size_of(written: str, sizes: Sizes) -> int:
    return sum(math.prod(int(x) if x.isdecimal() else sizes[x] for x in term) for term in terms(written))


def sizes_text(sizes: Sizes) -> str:
    """Return a Record's `shape`, which is the same in whatever order they were written."""
    first = [name for name in (BATCH, SEQUENCE, PAST) if name in sizes]
    return ":".join(f"{name}={sizes[name]}" for name in dict.fromkeys([*first, *sorted(sizes)]))


def phase(sizes: Sizes) -> str:
    """Return a language model's phase, or nothing for another model."""
    if not {SEQUENCE, PAST} <= sizes.keys():
        return ""
    return "decode" if sizes[PAST] and sizes[SEQUENCE] == 1 else "prefill"
