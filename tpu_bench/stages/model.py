"""Steps that turn a portable case's `onnx` into a graph of fixed shape."""

from __future__ import annotations

import os
from pathlib import Path

from tpu_bench.backends import Model
from tpu_bench.engine.step import call
from tpu_bench.errors import InputError
from tpu_bench.models import FixShapesArgs
from tpu_bench.plan import Plan
from tpu_bench.stages.databases import add_feed, calibration_database, feed_arguments
from tpu_bench.stages.fetching import fetch, fetch_downloads
from tpu_bench.tree import checks


def prepare_model(plan: Plan, calibrated: bool) -> Model:
    case = plan.case
    if "onnx" not in case:
        raise InputError("`onnx` is empty; give the model's path, URL or Hugging Face file", case.where("onnx"))
    downloads = fetch_downloads(plan)
    source = _export(plan, downloads) if "export" in case else fetch(plan, case.get("onnx"), case.where("onnx"))
    onnx, facts = case.workdir / "graph.onnx", case.workdir / "graph.json"
    samples, why_not = feed_arguments(plan, facts)
    values = case.get("input_values", {})
    args = FixShapesArgs(
        source,
        case.shape,
        case.get("dynamic_axes", False),
        onnx,
        facts,
        batch_axes=case.batch_axes,
        sweeps_batches="batch_sizes" in case,
        values=values,
        values_at=case.where("input_values") if values else ("", 0),
        has_samples=bool(samples),
        why_no_samples=why_not,
    )
    command = call("tpu_bench.models.graph:fix_shapes", args)
    plan.add_build(
        "graph", command, inputs=[source], outputs=[onnx, facts], tools=[plan.software("onnx")], in_toolchain=False
    )
    if samples:
        add_feed(plan, *samples)
    calibration = calibration_database(plan) if calibrated else None
    return Model(onnx, facts, calibration, samples[0].destination if samples else None)


def _export(plan: Plan, downloads: list[Path]) -> Path:
    case = plan.case
    exported = Path(os.path.normpath(case.workdir / case.get("onnx", check=checks.text)))
    # Each shape and target exports for itself, and the file is removed before each export.
    if exported.parent != case.workdir or exported.stem in ("graph", *case.get("precisions", ["FP32"])):
        message = "with `export`, `onnx` names the file that it writes in the workdir, such as $(workdir)/model.onnx"
        raise InputError(message, case.where("onnx"))
    command = case.get("export")
    command = command if isinstance(command, str) else tuple(command)
    plan.add_users_command(
        "export", command, inputs=downloads, outputs=[exported], owns_folder=True, in_toolchain=False
    )
    return exported
