"""The `text_classification` harness: accuracy and F1."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tpu_bench.harness.topk import TopK


class TextClassification(TopK):
    metrics = ("accuracy", "f1", "accuracy_ci_low", "accuracy_ci_high", "fp32_agreement")

    def second_score(self, predictions: Sequence[Any], labels: Sequence[Any]) -> float:
        """Return F1 as GLUE defines it: that of class 1 for a model of two classes, else the mean over the classes."""
        chosen = [best[0] for best in predictions]
        hits = Counter(label for choice, label in zip(chosen, labels, strict=True) if choice == label)
        scores = {label: 2 * hits[label] / count for label, count in Counter([*chosen, *labels]).items()}
        is_binary = len(predictions[0]) <= 2 and scores.keys() <= {0, 1}
        return scores.get(1, 0.0) if is_binary else statistics.fmean(scores.values())


HARNESS = TextClassification()
