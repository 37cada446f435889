"""The `agreement` harness: how far a variant's outputs lie from the kept ones of the FP32 graph. It needs no labels."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tpu_bench.errors import BenchError, counted
from tpu_bench.harness import Answer, Harness, Options
from tpu_bench.results.record import Metric
from tpu_bench.system.redaction import shorten

if TYPE_CHECKING:
    from numpy.typing import NDArray

_Distance = tuple[float, float]  # the cosine, and the largest error
# Models mask a logit with minus infinity, a type's lowest value, or a number such as -10,000. FP16 ends at -65,504.
_MASKED, _LOWEST, _LOWEST_IN_FP16 = -1e4, -1e30, -6e4


class Agreement(Harness):
    metrics = ("cosine", "min_cosine", "max_error")
    compares_outputs = True

    def predict(self, answer: Answer, options: Options, dataset: Options) -> tuple[Any, ...] | None:
        """Return the distance of the worst output, since a large one would hide it. The empty ones' names follow."""
        if (count := len(answer.outputs[0])) != (wanted := len((answer.reference or answer.outputs)[0])):
            raise BenchError(f"the variant gives {counted(count, 'output')}, but the FP32 graph {wanted}")
        found = [
            (name, _compare(name, ours, theirs))
            for outputs, reference in zip(answer.outputs, answer.reference or (), strict=True)
            for ours, (name, theirs) in zip(outputs.values(), reference.items(), strict=True)
        ]
        if not (pairs := [pair for _, pair in found if pair]):
            return None
        return min(cosine for cosine, _ in pairs), max(error for _, error in pairs), *(x for x, y in found if not y)

    def review(
        self, predictions: list[Any], labels: Sequence[Any], last: Answer, options: Options, dataset: Options
    ) -> list[str]:
        if (empty := predictions.count(None)) == len(predictions):
            message = "every output is empty or masked, so there is nothing to compare"
            raise BenchError(f"{message}; give `input` that the model answers")
        never = sorted(set.intersection(*(set(each[2:]) for each in predictions if each)))
        notes = [f"{counted(empty, 'sample')} with only empty outputs left out"] * bool(empty)
        return notes + [f"not compared, since empty in every sample: {shorten(', '.join(never), 100)}"] * bool(never)

    def score(
        self, predictions: Sequence[Any], labels: Sequence[Any], reference: Sequence[Any] | None
    ) -> dict[str, Metric]:
        if not any(predictions):
            return dict.fromkeys(self.metrics, Metric(None))
        cosines, errors = zip(*(each[:2] for each in predictions if each), strict=True)
        mean, worst = (Metric(value, text=f"{value:.6f}") for value in (statistics.fmean(cosines), min(cosines)))
        return {"cosine": mean, "min_cosine": worst, "max_error": Metric(max(errors)), "samples": Metric(len(errors))}


def _compare(name: str, output: NDArray[Any], reference: NDArray[Any]) -> _Distance | None:
    """Return None if there are no values to compare."""
    import numpy as np

    from tpu_bench.data.casting import is_text

    shapes = {x.squeeze().shape for x in (output, reference) if x.size and x.squeeze().ndim > 1}  # a chip may flatten
    if output.size != reference.size or len(shapes) > 1:
        raise BenchError(f"the output {name!r} has the shape {output.shape}, but in FP32 it has {reference.shape}")
    if is_text(output) or is_text(reference):  # each text is the same or not
        same = output.astype(str).ravel() == reference.astype(str).ravel()
        return (float(same.mean()), float(not same.all())) if same.size else None
    ours, theirs = output.astype(float).ravel(), reference.astype(float).ravel()
    masked = (ours == theirs) & (np.isinf(theirs) | (theirs <= _MASKED))
    masked |= (theirs <= _LOWEST) & (ours <= _LOWEST_IN_FP16)
    if masked.all():
        return (1.0, 0.0) if ((theirs > _LOWEST) & (theirs <= _MASKED)).any() else None
    ours, theirs = ours[~masked], theirs[~masked]
    for values, whose in ((theirs, "FP32 graph's"), (ours, "variant's")):
        if not np.isfinite(values).all():
            raise BenchError(f"the {whose} output {name!r} holds NaN or infinity")
    error = float(np.abs(ours - theirs).max())
    ours, theirs = (values / (np.abs(values).max() or 1) for values in (ours, theirs))  # or their squares may overflow
    lengths = math.sqrt((ours @ ours) * (theirs @ theirs))
    return min(1.0, float(ours @ theirs) / lengths) if lengths else float(error == 0), error


HARNESS = Agreement()
