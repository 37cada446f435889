"""An input as its model declares it, in any format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Declared(NamedTuple):
    name: str
    sizes: Sequence[int | str | None] | None  # an open one has a name, or None. Even the rank may be unknown
    dtype: str
    example: Sequence[int] | None = None  # the shape to take if the case gives none
    rows: int = 0  # of the table that it indexes, if it does
    scale: float = 1.0
    zero_point: int = 0
