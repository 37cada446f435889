"""The `perplexity` harness: how well a causal language model predicts each next token of a `corpus`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tpu_bench.errors import BenchError, InputError
from tpu_bench.harness import Answer, Harness, Options, chosen_output
from tpu_bench.results.record import Metric
from tpu_bench.tree import checks


class Perplexity(Harness):
    metrics = ("perplexity",)
    options: Mapping[str, checks.Check[Any]] = {"output": checks.text}

    def predict(self, answer: Answer, options: Options, dataset: Options) -> tuple[float, int]:
        """Return the window's negative log-likelihood, and the number of tokens that it is summed over."""
        import numpy as np
        from scipy.special import logsumexp

        if dataset["input"]["preprocess"].lower() != "corpus":
            raise InputError("perplexity needs `preprocess: corpus`")
        (ids, mask, *_), logits = answer.sample.feeds[0].values(), chosen_output(answer.outputs[0], options)
        if logits.ndim != 2 or len(logits) != len(ids) or logits.shape[1] <= ids.max() or logits.dtype.kind != "f":
            wanted = f"a logit for each of {len(ids)} tokens and at least {ids.max() + 1} words"
            raise InputError(f"perplexity needs {wanted}, but the output is {logits.dtype}{list(logits.shape)}")
        rows = zip(logits, ids[1 : mask.sum()], strict=False)  # one by one, since a window's may take gigabytes
        losses = [float(logsumexp(row.astype(np.float64))) - float(row[token]) for row, token in rows]
        if not all(map(math.isfinite, losses)):
            raise BenchError("the model's logits for this window hold NaN or infinity")
        return math.fsum(losses), len(losses)

    def review(
        self, predictions: list[Any], labels: Sequence[Any], last: Answer, options: Options, dataset: Options
    ) -> list[str]:
        is_guessing = _mean_loss(predictions) >= 0.9 * math.log(chosen_output(last.outputs[0], options).shape[1])
        return ["near chance level or worse: check the `tokenizer`, and that `output` holds logits"] * is_guessing

    def score(
        self, predictions: Sequence[Any], labels: Sequence[Any], reference: Sequence[Any] | None
    ) -> dict[str, Metric]:
        if (loss := _mean_loss(predictions)) > 700:
            raise BenchError(f"the perplexity is too large to state: the mean loss is {loss:.4g}")
        return {"perplexity": Metric(math.exp(loss))}


def _mean_loss(predictions: Sequence[Any]) -> float:
    losses, counts = zip(*predictions, strict=True)
    return math.fsum(losses) / math.fsum(counts)


HARNESS = Perplexity()
