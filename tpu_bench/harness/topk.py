"""The `topk` harness: top-1 and top-5 accuracy of a classifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tpu_bench.harness import Answer, Harness, Options, chosen_output
from tpu_bench.results.record import SHARE, Metric
from tpu_bench.tree import checks


class TopK(Harness):
    metrics = ("top1", "top5", "top1_ci_low", "top1_ci_high", "fp32_agreement")
    options: Mapping[str, checks.Check[Any]] = {
        "output": checks.text,
        "label_offset": checks.whole(-(10**6)),
        "threshold": checks.number,
    }

    def predict(self, answer: Answer, options: Mapping[str, Any], dataset: Mapping[str, Any]) -> Any:
        """Return the five likeliest classes, best first. `review` ranks those of a model with one output."""
        from tpu_bench.harness.classes import ranking

        return ranking(answer.outputs[0], answer.sample.label, options, dataset)

    def review(
        self, predictions: list[Any], labels: Sequence[Any], last: Answer, options: Options, dataset: Options
    ) -> list[str]:
        from tpu_bench.harness import chance, classes

        if type(self).predict is not TopK.predict:  # a plugin's subclass may predict anything
            return []
        notes = []
        if isinstance(predictions[0], float):
            predictions[:], note = classes.by_threshold(predictions, options)
            notes.append(note)
        chosen, outputs = [best[0] for best in predictions], chosen_output(last.outputs[0], options).size
        if "label_offset" not in options:
            chance.refuse_shifted_labels(chosen, labels, outputs)
        return notes + chance.doubts(chosen, labels, outputs - options.get("label_offset", 0), dataset)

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

    def second_score(self, predictions: Sequence[Any], labels: Sequence[Any]) -> float | None:
        if len(predictions[0]) == 1:  # the model gives only its first choice
            return None
        return sum(label in best for best, label in zip(predictions, labels, strict=True)) / len(labels)


HARNESS = TopK()
