"""Says what is wrong with a layer's values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tpu_bench.explain.distance import by_channel, channel_axes, comparable, distance
from tpu_bench.explain.pieces import Rounding
from tpu_bench.models.nodes import WEIGHTED_OPS, Node
from tpu_bench.models.session import Arrays

_UNLIKE = 8  # ranges that differ so much cost three of the eight bits


def fault_of(
    node: Node,
    references: Arrays,
    values: Arrays,
    rounding: Rounding | None,
    inputs: Mapping[str, Arrays],
    roundings: Mapping[str, Rounding],
) -> str:
    """`rounding` is that of its output. `roundings` are of those `inputs` that the layer itself rounds."""
    if any(a.size != b.size for a, b in zip(references, values, strict=True)):
        return "its output has another shape"
    if any((np.isfinite(a).ravel() & ~np.isfinite(b).ravel()).any() for a, b in zip(references, values, strict=True)):
        return "overflow: it gives NaN or infinity"
    error = distance(references, values)
    if rounding and distance(references, list(map(rounding.apply, references))) >= error / 2:
        parts = {name: _peak(each) for name, each in inputs.items()} if node.op == "Concat" else {}
        return _saturation(references, rounding) or _shared_scale(parts) or _coarseness(references, rounding)
    losses = {name: distance(inputs[name], list(map(x.apply, inputs[name]))) for name, x in roundings.items()}
    if losses and losses[name := max(losses, key=losses.__getitem__)] >= error / 2:
        found = _saturation(inputs[name], roundings[name]) or _coarseness(inputs[name], roundings[name])
        return f"in its input `{name}`, {found}"
    if (rounding or roundings) and node.op in WEIGHTED_OPS:
        return "the rounding of its weights"
    worst = max(
        np.abs(np.subtract(*comparable(a, b.reshape(a.shape)))).max(initial=0)
        for a, b in zip(references, values, strict=True)
    )
    return f"from the same inputs, its output is off by up to {worst:.3g}"


def _peak(batches: Arrays) -> float:
    return max(float(np.abs(each).max(initial=0)) for each in batches)


def _saturation(batches: Arrays, rounding: Rounding) -> str:
    clipped = [each.clip(rounding.low, rounding.high) for each in batches]
    if distance(batches, clipped) < 0.7 * distance(batches, list(map(rounding.apply, batches))):
        return ""
    share = sum(int((a != b).sum()) for a, b in zip(batches, clipped, strict=True)) / sum(x.size for x in batches)
    limits = f"{rounding.low:.3g} to {rounding.high:.3g}"
    return f"saturation: {share * 100:.2g}% of the values lie outside the calibrated {limits}".replace("1e+02", "100")


def _shared_scale(peaks: Mapping[str, float]) -> str:
    names: Sequence[str] = sorted(filter(peaks.__getitem__, peaks), key=peaks.__getitem__)
    if not names or peaks[names[-1]] < _UNLIKE * peaks[names[0]]:
        return ""
    large, small = (f"`{name}` reaches {peaks[name]:.3g}" for name in (names[-1], names[0]))
    return f"tensors of unlike range share a scale: {large}, and {small}"


def _coarseness(batches: Arrays, rounding: Rounding) -> str:
    outliers = []
    for axis in channel_axes(batches):
        peaks = np.max([np.abs(by_channel(each, axis)).max((0, 2)) for each in batches if each.size], axis=0)
        usual = float(np.median(peaks[peaks > 0])) if peaks.any() else 1
        outliers.append((float(peaks.max()) / usual, int(peaks.argmax()), usual))
    if outliers and (worst := max(outliers))[0] >= _UNLIKE:
        ratio, channel, usual = worst
        steps = f"{usual / rounding.step:.2g} steps"
        return f"an outlier channel: {channel} reaches {ratio:,.0f} times the usual one, which is left with {steps}"
    if (width := max(-rounding.low, rounding.high)) >= _UNLIKE * (peak := _peak(batches)):
        return f"the calibrated range reaches {width:.3g}, but these samples only {peak:.3g}"
    return f"rounding, in steps of {rounding.step:.3g}"
