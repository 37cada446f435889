"""The `agreement` harness: how far a variant's outputs lie from the kept ones of the FP32 graph. It needs no labels."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tpu_bench.errors import BenchError, counted
from tpu_bench.harness import Answer, Harness, Options
from tpu_bench.results.record import Metric

if TYPE_CHECKING:
    from numpy.typing import NDArray

_Distance = tuple[float, float]  # the cosine, and the largest error


class Agreement(Harness):
    metrics = ("cosine", "min_cosine", "max_error")
    compares_outputs = True

    def predict(self, answer: Answer, options: Options, dataset: Options) -> _Distance | None:
        """Each output is judged by itself, or a large one would hide a small one that is wrong."""
        if (count := len(answer.outputs[0])) != (wanted := len((answer.reference or answer.outputs)[0])):
            raise BenchError(f"the variant gives {counted(count, 'output')}, but the FP32 graph {wanted}")
        found = [
            _compare(name, ours, theirs)
            for outputs, reference in zip(answer.outputs, answer.reference or (), strict=True)
            for ours, (name, theirs) in zip(outputs.values(), reference.items(), strict=True)
        ]
        pairs = list(filter(None, found))
        return (min(cosine for cosine, _ in pairs), max(error for _, error in pairs)) if pairs else None

    def review(
        self, predictions: list[Any], labels: Sequence[Any], last: Answer, options: Options, dataset: Options
    ) -> list[str]:
        if (empty := predictions.count(None)) == len(predictions):
            raise BenchError(
                "every output is empty, so there is nothing to compare; give `input` that the model answers"
            )
        return [f"{counted(empty, 'sample')} with only empty outputs left out"] if empty else []

    def score(
        self, predictions: Sequence[Any], labels: Sequence[Any], reference: Sequence[Any] | None
    ) -> dict[str, Metric]:
        if not any(predictions):
            return dict.fromkeys(self.metrics, Metric(None))
        cosines, errors = zip(*filter(None, predictions), strict=True)
        mean, worst = (Metric(value, text=f"{value:.6f}") for value in (statistics.fmean(cosines), min(cosines)))
        return {"cosine": mean, "min_cosine": worst, "max_error": Metric(max(errors))}


def _compare(name: str, output: NDArray[Any], reference: NDArray[Any]) -> _Distance | None:
    """Return None if there are no values to compare."""
    import numpy as np

    from tpu_bench.data.casting import is_text

    if output.size != reference.size:
        raise BenchError(f"the output {name!r} has the shape {output.shape}, but in FP32 it has {reference.shape}")
    if is_text(output) or is_text(reference):  # each text is the same or not
        same = output.astype(str).ravel() == reference.astype(str).ravel()
        return (float(same.mean()), float(not same.all())) if same.size else None
    ours, theirs = output.astype(float).ravel(), reference.astype(float).ravel()
    masked = np.isinf(theirs) & (ours == theirs)
    if masked.all():
        return None
    ours, theirs = ours[~masked], theirs[~masked]
    for values, whose in ((theirs, "FP32 graph's"), (ours, "variant's")):
        if not np.isfinite(values).all():
            raise BenchError(f"the {whose} output {name!r} holds NaN or infinity")
    error = float(np.abs(ours - theirs).max())
    lengths = math.sqrt((ours @ ours) * (theirs @ theirs))
    return min(1.0, float(ours @ theirs) / lengths) if lengths else float(error == 0), error


HARNESS = Agreement()
