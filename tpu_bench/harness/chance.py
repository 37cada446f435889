"""Notices a classifier's score that comes from labels that do not fit the model, or that guessing would get."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from scipy.stats import binom

from tpu_bench.errors import InputError


def refuse_shifted_labels(chosen: Sequence[int], labels: Sequence[int], outputs: int) -> None:
    """A model with a background class, or labels that count from 1, put every answer the same distance off."""
    shifts = Counter(choice - label for choice, label in zip(chosen, labels, strict=True))
    shift, hits = shifts.most_common(1)[0]
    fits = shift and min(labels) + shift >= 0 and max(labels) + shift < outputs
    if not fits or hits <= 2 * shifts[0] or len(set(labels)) < 2:
        return
    chance = _chance(chosen, [label + shift for label in labels])
    if hits == len(labels) or binom.sf(hits - 1, len(labels), chance) < 1e-3 / outputs:
        raise InputError(
            f"the model has {outputs} outputs and the labels run from {min(labels)} to {max(labels)}: {shifts[0]} of "
            f"{len(labels)} samples are right, but {hits} would be with `label_offset: {shift}` in `harness`; "
            "give that, or 0 if the labels are right as they are"
        )


def doubts(chosen: Sequence[int], labels: Sequence[int], outputs: int, dataset: Mapping[str, Any]) -> list[str]:
    """Return the row's notes."""
    total, hits = len(labels), sum(choice == label for choice, label in zip(chosen, labels, strict=True))
    chance = _chance(chosen, labels) if len(set(labels)) > 1 else 1 / max(2, outputs)
    gain = (hits / total - chance) / (1 - chance)  # Cohen's kappa
    is_at_chance = gain < 0.02 or (gain < 0.25 and binom.sf(hits - 1, total, chance) > 0.01)

    listed = dataset.get("input", {}).get("classes") or dataset.get("listed_classes")
    classes = listed or max(labels) + 1
    strays = sum(choice >= classes for choice in chosen)
    notes = []
    if is_at_chance:
        advice = "the order of the classes, and `input`'s preprocessing"
        notes.append(f"at chance level or below (guessing gets {chance:.1%}): check {advice}")
    if outputs > classes and strays and (listed or is_at_chance):
        notes.append(
            f"the model has {outputs} outputs for {classes} classes, and {strays} of its answers are none of those: "
            "see `label_offset`, or list all its classes in a classes.txt"
        )
    return notes


def _chance(chosen: Sequence[int], labels: Sequence[int]) -> float:
    """Return the accuracy of these same answers in a random order. A constant answer gets just that."""
    answers = Counter(chosen)
    return sum(answers[label] for label in labels) / len(labels) ** 2
