"""Finds where a series of runs moved to a new level, and stayed there."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

_SHORTEST_LEVEL = 3  # runs; fewer are an outlier
_SIGMAS = 5.0


def step_changes(values: Sequence[float], threshold: float) -> list[tuple[int, float]]:
    """Return the index at which each new level starts, and its change. It splits in two until no split stands out."""
    series = np.asarray(values, float)
    if len(series) < 2 * _SHORTEST_LEVEL or series.min() <= 0:
        return []
    logs = np.log(series)
    noise = 1.4826 * float(np.median(np.abs(np.diff(logs)))) / np.sqrt(2)
    # A running median of five takes out one or two bad nights, and keeps the steps sharp.
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(logs, 2, "reflect"), 5), axis=1)
    edges = [0, *_splits(smooth, 0, len(smooth), noise, threshold), len(smooth)]
    levels = [float(np.median(series[start:end])) for start, end in pairwise(edges)]
    changes = ((edge, after / before - 1) for edge, before, after in zip(edges[1:], levels, levels[1:], strict=False))
    return [(edge, change) for edge, change in changes if abs(change) > threshold]


def _splits(logs: NDArray[np.float64], start: int, end: int, noise: float, threshold: float) -> list[int]:
    part, count = logs[start:end], end - start
    if count < 2 * _SHORTEST_LEVEL or np.ptp(part) < threshold / 2:
        return []
    sizes = np.arange(_SHORTEST_LEVEL, count - _SHORTEST_LEVEL + 1)
    sums = np.cumsum(part)[sizes - 1]
    strength = np.abs(sums / sizes - (part.sum() - sums) / (count - sizes)) * np.sqrt(sizes * (count - sizes) / count)
    if strength.max() <= max(_SIGMAS * noise, 1e-9):
        return []
    split = start + int(sizes[strength.argmax()])
    return [*_splits(logs, start, split, noise, threshold), split, *_splits(logs, split, end, noise, threshold)]
