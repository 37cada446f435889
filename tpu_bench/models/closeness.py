"""Whether two runs of a model gave the same output."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

TOLERANCE = 1e-3  # processors, releases and converters differ by far less
_HUGE = 1e30


def distance(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    """Return it as a share of the length of `theirs`, to which masked values do not count."""
    if ours.shape != theirs.shape:
        return np.inf
    a, b = (np.nan_to_num(each.astype(float).ravel(), nan=_HUGE).clip(-_HUGE, _HUGE) for each in (ours, theirs))
    return float(np.linalg.norm(a - b) / (np.linalg.norm(b[np.abs(b) < _HUGE]) + 1e-6 / TOLERANCE))
