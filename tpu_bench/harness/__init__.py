"""Accuracy metrics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from tpu_bench.registry import Registry
from tpu_bench.results.record import Metric
from tpu_bench.tree.checks import Check

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Harness(Protocol):
    """Planning imports it, so heavy libraries load inside its functions."""

    options: Mapping[str, Check[Any]]  # the keys of `harness` that it takes
    metrics: tuple[str, ...]  # the columns that it fills

    def predict(
        self,
        outputs: Mapping[str, NDArray[Any]],
        label: int | None,
        options: Mapping[str, Any],
        dataset: Mapping[str, Any],
    ) -> Any:
        """Reduce one sample's outputs to a small, JSON-like prediction."""

    def score(
        self, predictions: Sequence[Any], labels: Sequence[Any], reference: Sequence[Any] | None
    ) -> dict[str, Metric]:
        """`reference` holds the FP32 variant's predictions for the same samples."""


HARNESSES: Registry[Harness] = Registry("harness", {"topk": "tpu_bench.harness.topk"})
