"""The step that scores a variant with a zoo's own harness, if it turns out to have one of that name."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from tpu_bench.backends import Inference
from tpu_bench.compat.tree import snapshot
from tpu_bench.engine.step import Command, call
from tpu_bench.errors import InputError
from tpu_bench.plan import Plan
from tpu_bench.results.record import Record
from tpu_bench.tree import Case, checks

_NUMBERS = checks.list_of(checks.number)
_DATASET = checks.fields(
    {
        **dict.fromkeys(("image_path", "image_label"), checks.text),
        **dict.fromkeys(("size", "resize_dims", "crop_dims"), checks.whole(1, 10_000)),
        **dict.fromkeys(("mean", "scale"), _NUMBERS),
        **dict.fromkeys(("bgr2rgb", "trans"), checks.flag),
    },
    required=("image_path", "image_label", "mean", "scale", "size"),
    others=checks.anything,
)


class BuiltInScoring(Protocol):
    """How a portable case is scored if the zoo has no harness of its name."""

    inputs: list[Path]

    def arguments(self, records: Path) -> dict[str, Any]: ...


def add_zoo_harness(
    plan: Plan,
    case: Case,
    blank: Record,
    inference: Inference,
    key: str,
    args: dict[str, Any],
    artifact: Path | None,
    built_in: BuiltInScoring | None = None,
) -> None:
    """Only the step can tell which harnesses a zoo registers: importing them loads heavy libraries."""
    blank = replace(blank, measurement=inference.measurement)
    packages = case.packages("harness")
    if not packages and key != "topk":
        plan.unmet_requirement = InputError(
            f"the zoo has no `harness` package that could register {key!r}", case.where("harness", "type")
        )
    dataset: dict[str, Any] | str
    try:
        dataset = _dataset(case)
    except InputError as error:
        if not packages and key == "topk":
            raise
        dataset = str(error)  # a mistake only if the built-in harness is used

    def command(records: Path) -> Command:
        return call(
            "tpu_bench.compat.precision:run_harness",
            blank=blank.to_json(),
            session={**inference.session, "artifact": artifact},
            key=key,
            packages=packages,
            args=args,
            dataset=dataset,
            limit=plan.options.limit,
            records=records,
            built_in=built_in and built_in.arguments(records),
            **snapshot(case),
        )

    # What a plugin reads cannot be known, so its results are never reused.
    fields = {
        **inference.step_fields,
        "cacheable": False,
        "inputs": built_in.inputs if built_in else filter(None, [artifact]),
    }
    if built_in:
        fields["needs"] = [
            measurement.step for measurement in plan.measurements[:1]
        ]  # FP32's, whose predictions it reads
    plan.add_measurement(
        plan.unused_title(f"precision.{case.presets['num_core']}_{blank.prec}"), blank, command, **fields
    )


def _dataset(case: Case) -> dict[str, Any]:
    if "dataset" not in case:
        raise InputError("the built-in `topk` needs `dataset`, which says what to score", case.where("harness"))
    dataset: dict[str, Any] = case.get("dataset", check=_DATASET)
    for key in ("mean", "scale"):
        if len(dataset[key]) not in (1, 3):
            raise InputError(f"`dataset.{key}` must be one number, or three", case.where("dataset", key))
    return dataset | {key: os.path.join(case.root, dataset[key]) for key in ("image_path", "image_label")}
