"""The step that scores a variant with a zoo's own harness, if it turns out to have one of that name."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from tpu_bench.backends import Inference
from tpu_bench.compat.tree import Snapshot, snapshot
from tpu_bench.errors import InputError
from tpu_bench.harness import ScoreArgs
from tpu_bench.harness.declarations import Declarations, declarations, harness_entries
from tpu_bench.harness.topk import TopK
from tpu_bench.plan import Plan
from tpu_bench.results.record import Record
from tpu_bench.timing import MeasureArgs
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


class DatasetOptions(msgspec.Struct):
    image_path: str
    image_label: str
    mean: list[float]
    scale: list[float]
    size: int
    resize_dims: int = 256
    crop_dims: int | None = None
    bgr2rgb: bool = False
    trans: bool = True
    harness: dict[str, Any] = {}  # the options of `topk`


class HarnessArgs(MeasureArgs):
    session: dict[str, Any]
    key: str
    packages: list[str]
    snapshot: Snapshot
    options: dict[str, Any]  # the harness's own `args`
    limit: int | None
    # If the zoo has no harness of this name, a portable case is scored with `built_in`, and any other on `dataset`.
    built_in: ScoreArgs | None
    dataset: DatasetOptions | str  # or what is wrong with it
    declared: Declarations


def add_zoo_harness(
    plan: Plan,
    case: Case,
    blank: Record,
    inference: Inference,
    key: str,
    options: dict[str, Any],
    artifact: Path | None,
    built_in: ScoreArgs | None = None,
) -> None:
    """Only the step can tell which harnesses a zoo registers: importing them loads heavy libraries."""
    blank = replace(blank, measurement=inference.measurement)
    packages = case.packages("harness")
    if not packages and key != "topk":
        message = f"the zoo has no `harness` package that could register {key!r}"
        plan.unmet_requirement = InputError(message, case.where("harness", "type"))
    dataset: DatasetOptions | str
    try:
        dataset = _dataset(case)
    except InputError as error:
        if not packages and key == "topk":
            raise
        dataset = str(error)  # a mistake only if the built-in harness is used

    session, limit = {**inference.session, "artifact": artifact}, plan.options.limit
    args = HarnessArgs(
        session, key, packages, snapshot(case), options, limit, built_in, dataset, declarations(case), blank=blank
    )
    # What a plugin reads cannot be known, so its results are never reused.
    fields = {**inference.step_fields, "cacheable": False, "inputs": filter(None, [artifact])}
    if built_in:  # it reads the predictions of FP32, which is scored first
        fields |= {"inputs": built_in.inputs, "needs": [first.step for first in plan.measurements[:1]]}
    title = plan.unused_title(f"precision.{case.presets['num_core']}_{blank.prec}")
    plan.add_measuring_call(title, "tpu_bench.compat.precision:run_harness", args, **fields)


def _dataset(case: Case) -> DatasetOptions:
    if "dataset" not in case:
        raise InputError("the built-in `topk` needs `dataset`, which says what to score", case.where("harness"))
    dataset: dict[str, Any] = case.get("dataset", check=_DATASET)
    for key in ("mean", "scale"):
        if len(dataset[key]) not in (1, 3):
            raise InputError(f"`dataset.{key}` must be one number, or three", case.where("dataset", key))
    dataset |= {key: os.path.join(case.root, dataset[key]) for key in ("image_path", "image_label")}
    given = {key: case.expand(node) for key, node in harness_entries(case).items() if key in TopK.options}
    dataset["harness"] = {key: TopK.options[key](node, f"harness.{key}") for key, node in given.items()}
    return msgspec.convert(dataset, DatasetOptions)
