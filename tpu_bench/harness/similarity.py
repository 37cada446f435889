"""The `similarity` harness: how well the cosine of two embeddings ranks pairs as people scored them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tpu_bench.errors import BenchError, InputError
from tpu_bench.harness import Answer, Harness, chosen_output
from tpu_bench.results.record import Metric
from tpu_bench.tree import checks

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tpu_bench.data.database import Feed


class Similarity(Harness):
    metrics = ("spearman", "pearson")
    options: Mapping[str, checks.Check[Any]] = {"output": checks.text, "pooling": checks.one_of("mean", "first")}
    packages = ("scipy",)

    def predict(self, answer: Answer, options: Mapping[str, Any], dataset: Mapping[str, Any]) -> float:
        if len(answer.outputs) != 2:
            raise InputError("similarity needs pairs; give `preprocess: sentence_pair`")
        a, b = (
            _embedding(chosen_output(outputs, options).astype(float), feed, options.get("pooling", "mean"))
            for outputs, feed in zip(answer.outputs, answer.sample.feeds, strict=True)
        )
        if not 0 < (lengths := math.sqrt((a @ a) * (b @ b))) < math.inf:
            raise BenchError("the model's embedding of this sample is zero, NaN or infinite")
        return float(a @ b / lengths)

    def score(
        self, predictions: Sequence[Any], labels: Sequence[Any], reference: Sequence[Any] | None
    ) -> dict[str, Metric]:
        from scipy import stats

        if len(set(labels)) < 2:
            raise InputError("a correlation needs pairs with at least two different scores")
        if len(set(predictions)) < 2:
            raise BenchError("the model finds every pair equally similar")
        correlations = stats.spearmanr(predictions, labels), stats.pearsonr(predictions, labels)
        return {name: Metric(float(each.statistic)) for name, each in zip(self.metrics, correlations, strict=True)}

    def doubts(self, metrics: Mapping[str, Metric], samples: int) -> list[str]:
        # Without any relation, a rank correlation has a standard deviation of 1 / sqrt(n - 1).
        if (metrics["spearman"].value or 0) >= min(0.25, 2.33 / math.sqrt(samples - 1)):
            return []
        return ["at chance level or below: check the `tokenizer`, `pooling` and `label_column`"]


def _embedding(output: NDArray[Any], feed: Feed, pooling: str) -> NDArray[Any]:
    if output.ndim == 1:  # the model has pooled
        return output
    ids, *masks = feed.values()
    if output.ndim != 2 or len(output) != len(ids):
        raise InputError(f"similarity needs one vector, or one a token, but the output has the shape {output.shape}")
    tokens = output[masks[0] > 0] if masks else output
    embedding: NDArray[Any] = tokens[0] if pooling == "first" else tokens.mean(axis=0)
    return embedding


HARNESS = Similarity()
