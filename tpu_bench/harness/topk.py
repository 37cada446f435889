"""The `topk` harness: top-1 and top-5 accuracy of a classifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tpu_bench.errors import BenchError, InputError
from tpu_bench.harness import Answer, Harness, chosen_output
from tpu_bench.results.record import SHARE, Metric
from tpu_bench.tree import checks


class TopK(Harness):
    metrics = ("top1", "top5", "top1_ci_low", "top1_ci_high", "fp32_agreement")
    options: Mapping[str, checks.Check[Any]] = {"output": checks.text, "label_offset": checks.whole(0)}

    def predict(self, answer: Answer, options: Mapping[str, Any], dataset: Mapping[str, Any]) -> list[int]:
        """Return the five likeliest classes, best first."""
        import numpy as np

        output = chosen_output(answer.outputs[0], options)
        if (scores := output.squeeze()).ndim != 1:
            raise InputError(f"this harness needs one score a class, but the output has the shape {output.shape}")
        if np.isnan(scores).any() or not np.isfinite(scores.max()):
            raise BenchError("the model's scores for this sample hold NaN or infinity")
        offset = options.get("label_offset", 0)
        _check_label(answer.sample.label, len(scores) - offset, dataset.get("guessed_classes"))
        # INT8 scores often tie. A stable sort gives the tie to the lowest class, as argmax does.
        return [int(index) - offset for index in np.argsort(-scores.astype(np.float64), kind="stable")[:5]]

    def is_right(self, prediction: Any, label: Any) -> bool:
        return bool(prediction[0] == label)

    def score(
        self, predictions: Sequence[Any], labels: Sequence[Any], reference: Sequence[Any] | None
    ) -> dict[str, Metric]:
        from scipy.stats import binomtest

        total, right = len(labels), sum(map(self.is_right, predictions, labels))
        agreement = None
        if reference is not None:
            agreement = sum(ours[0] == theirs[0] for ours, theirs in zip(predictions, reference, strict=True)) / total
        interval = map(float, binomtest(right, total).proportion_ci(method="wilson"))
        values = (right / total, self.second_score(predictions, labels), *interval, agreement)
        return {name: Metric(value, SHARE) for name, value in zip(self.metrics, values, strict=True)}

    def second_score(self, predictions: Sequence[Any], labels: Sequence[Any]) -> float:
        return sum(label in best for best, label in zip(predictions, labels, strict=True)) / len(labels)


def _check_label(label: object, classes: int, folders: int | None) -> None:
    if not isinstance(label, int):
        raise InputError("this sample has no label that is a class; for images, give a val.txt or class folders")
    if folders not in (None, classes):
        raise InputError(
            f"there are {folders} class folders but the model has {classes} classes, so their order gives no labels; "
            "name the folders by class number, or list all classes in a classes.txt beside them"
        )
    if label >= classes:
        raise InputError(f"its label {label} is out of range: the model's classes are 0 to {classes - 1}")


HARNESS = TopK()
