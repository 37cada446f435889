"""The `topk` harness: top-1 and top-5 accuracy of a classifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tpu_bench.errors import BenchError, InputError, suggestion
from tpu_bench.results.record import SHARE, Metric
from tpu_bench.results.statistics import wilson_interval
from tpu_bench.tree import checks

if TYPE_CHECKING:
    from numpy.typing import NDArray

options: Mapping[str, checks.Check[Any]] = {"output": checks.text, "label_offset": checks.whole(0)}
metrics = ("top1", "top5", "top1_ci_low", "top1_ci_high", "fp32_agreement")


def predict(
    outputs: Mapping[str, NDArray[Any]], label: int | None, options: Mapping[str, Any], dataset: Mapping[str, Any]
) -> list[int]:
    """Return the five likeliest classes, best first."""
    import numpy as np

    name = options.get("output", next(iter(outputs)))
    if name not in outputs:
        raise InputError(f"the model has no output {name!r}{suggestion(name, outputs, cutoff=0)}")
    if (scores := outputs[name].squeeze()).ndim != 1:
        raise InputError(f"topk needs one score a class, but the output {name!r} has the shape {outputs[name].shape}")
    if np.isnan(scores).any() or not np.isfinite(scores.max()):
        raise BenchError("the model's scores for this image hold NaN or infinity")
    offset = options.get("label_offset", 0)
    _check_label(label, len(scores) - offset, dataset.get("guessed_classes"))
    # INT8 scores often tie. A stable sort gives the tie to the lowest class, as argmax does.
    return [int(index) - offset for index in np.argsort(-scores.astype(np.float64), kind="stable")[:5]]


def _check_label(label: int | None, classes: int, folders: int | None) -> None:
    if label is None:
        raise InputError("this image has no label; topk needs a val.txt, or class folders")
    if folders not in (None, classes):
        raise InputError(
            f"there are {folders} class folders but the model has {classes} classes, so their order gives no labels; "
            "name the folders by class number, or list all classes in a classes.txt beside them"
        )
    if label >= classes:
        raise InputError(f"its label {label} is out of range: the model's classes are 0 to {classes - 1}")


def score(predictions: Sequence[Any], labels: Sequence[Any], reference: Sequence[Any] | None) -> dict[str, Metric]:
    total = len(labels)
    top1 = sum(best[0] == label for best, label in zip(predictions, labels, strict=True))
    top5 = sum(label in best for best, label in zip(predictions, labels, strict=True))
    agreement = None
    if reference is not None:
        agreement = sum(ours[0] == theirs[0] for ours, theirs in zip(predictions, reference, strict=True)) / total
    values = (top1 / total, top5 / total, *wilson_interval(top1, total), agreement)
    return {name: Metric(value, SHARE) for name, value in zip(metrics, values, strict=True)}
