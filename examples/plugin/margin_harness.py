"""A harness, `harness: {type: margin}`: the share of samples whose class wins by at least `gap`."""

from collections.abc import Mapping, Sequence
from typing import Any

from tpu_bench.harness import Answer, Harness, chosen_output
from tpu_bench.results.record import HIGHER, SHARE, Metric
from tpu_bench.tree import checks


class Margin(Harness):
    metrics = ("clear_wins",)
    options: Mapping[str, checks.Check[Any]] = {"gap": checks.not_negative}

    def predict(self, answer: Answer, options: Mapping[str, Any], dataset: Mapping[str, Any]) -> bool:
        scores = chosen_output(answer.outputs[0], options).tolist()
        own = scores.pop(answer.sample.label)
        return bool(own - max(scores) >= options.get("gap", 0))

    def score(
        self, predictions: Sequence[Any], labels: Sequence[Any], reference: Sequence[Any] | None
    ) -> dict[str, Metric]:
        return {"clear_wins": Metric(sum(predictions) / len(predictions), SHARE, better=HIGHER)}


HARNESS = Margin()
