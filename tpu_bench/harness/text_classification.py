"""The `text_classification` harness: accuracy and F1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tpu_bench.harness.topk import TopK


class TextClassification(TopK):
    metrics = ("accuracy", "f1", "accuracy_ci_low", "accuracy_ci_high", "fp32_agreement")
    packages = ("scikit-learn",)

    def second_score(self, predictions: Sequence[Any], labels: Sequence[Any]) -> float:
        """As GLUE has it: the F1 of class 1 for a model of two classes, else the mean over the classes."""
        from sklearn.metrics import f1_score

        average = "binary" if len(predictions[0]) == 2 else "macro"
        return float(f1_score(labels, [best[0] for best in predictions], average=average, zero_division=0))


HARNESS = TextClassification()
