"""Reads a classifier's outputs: a score for each class, a map of classes to scores, one score, or the class itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpu_bench.backends.batches import Outputs
from tpu_bench.backends.conversions import KEYS
from tpu_bench.errors import BenchError, InputError
from tpu_bench.harness import chosen_output

RANKED = 5
_ROUNDING = 0.05  # by which a quantised probability may leave 0 to 1
_UNKNOWN = -(2**31)  # a class of the model's that the data has no number for


def ranking(
    outputs: Outputs, label: object, options: Mapping[str, Any], dataset: Mapping[str, Any]
) -> list[int] | float:
    """Return the likeliest classes, best first; or the one score of a model for two classes."""
    if not isinstance(label, int):
        raise InputError("this sample has no label that is a class; for images, give a val.txt or class folders")
    output, offset = chosen_output(outputs, options).squeeze(), options.get("label_offset", 0)
    name = options.get("output", next(iter(outputs)))
    if name + KEYS in outputs:
        return _ranked_map(outputs, name, label, offset, dataset)
    if output.ndim == 0 and output.dtype.kind != "f":  # the class, as scikit-learn gives it ahead of its ZipMap
        maps = (key.removesuffix(KEYS) for key in outputs if key.endswith(KEYS))
        others = next((_ranked_map(outputs, each, label, offset, dataset) for each in maps), [])
        return list(dict.fromkeys([*_numbers([output.item()], offset, dataset), *others]))[:RANKED]
    if output.ndim > 1 or not output.size or output.dtype.kind not in "fiub":
        message = f"this harness needs one score a class, but the output {name!r} is {output.dtype}{list(output.shape)}"
        raise InputError(message + "; `output` picks another" * (len(outputs) > 1))
    _check_label(label, max(2, output.size), options, dataset.get("guessed_classes"))
    order = _best_first(output.ravel())
    return [index - offset for index in order] if output.ndim else float(output)


def by_threshold(scores: Sequence[float], options: Mapping[str, Any]) -> tuple[list[list[int]], str]:
    """Rank two classes by one score, and return the row's note. Only the whole set tells a probability from a logit."""
    are_probabilities = min(scores) >= -_ROUNDING and max(scores) <= 1 + _ROUNDING
    threshold, offset = options.get("threshold", 0.5 if are_probabilities else 0), options.get("label_offset", 0)
    rankings = [[each - offset for each in ((1, 0) if score > threshold else (0, 1))] for score in scores]
    kind = "a probability" if are_probabilities else "a logit"
    return rankings, "" if "threshold" in options else f"its one output is read as {kind}: class 1 above {threshold}"


def _best_first(scores: NDArray[Any]) -> list[int]:
    if np.isnan(scores).any() or not np.isfinite(scores.max()):
        raise BenchError("the model's scores for this sample hold NaN or infinity")
    # INT8 scores often tie. A stable sort gives the tie to the lowest class, as argmax does.
    return [int(index) for index in np.argsort(-scores.astype(np.float64), kind="stable")[:RANKED]]


def _ranked_map(outputs: Outputs, name: str, label: int, offset: int, dataset: Mapping[str, Any]) -> list[int]:
    keys = outputs[name + KEYS].ravel().tolist()
    if label not in (numbers := _numbers(keys, offset, dataset)):
        known = ", ".join(map(str, keys[:10])) + ", ..." * (len(keys) > 10)
        raise InputError(
            f"its label {label} is none of the model's classes ({known}); see `label_offset`, `label_names`"
        )
    return [numbers[index] for index in _best_first(outputs[name].ravel())]


def _numbers(classes: Sequence[int | str], offset: int, dataset: Mapping[str, Any]) -> list[int]:
    """Return the data's number for each of the model's classes."""
    if not isinstance(classes[0], str):
        return [int(each) - offset for each in classes]
    given = {**dataset.get("class_names", {}), **dataset.get("input", {}).get("label_names", {})}
    if names := {name.lower(): number for name, number in given.items()}:
        return [names.get(str(each).lower(), _UNKNOWN) for each in classes]
    if all(str(each).isdecimal() for each in classes):
        return [int(each) - offset for each in classes]
    raise InputError(
        f"the model's classes are words, such as {classes[0]!r}; give their numbers in `input.label_names`"
    )


def _check_label(label: int, outputs: int, options: Mapping[str, Any], guessed: int | None) -> None:
    offset = options.get("label_offset", 0)
    has_background = guessed == outputs - 1
    if guessed not in (None, outputs - offset) and not (has_background and "label_offset" in options):
        advice = (
            "if the model's first class is the background, give `label_offset: 1`, and if its last is, 0"
            if has_background
            else "label them by class number, or list all classes in a classes.txt beside them"
        )
        raise InputError(
            f"there are {guessed} class folders or names but the model has {outputs} classes, "
            f"so their order gives no labels; {advice}"
        )
    if not 0 <= label + offset < outputs:
        advice = "; if the labels count from 1, give `label_offset: -1`" * (label == outputs and not offset)
        classes = f"{-offset} to {outputs - offset - 1}"
        raise InputError(f"its label {label} is out of range: the model's classes are {classes}{advice}")
