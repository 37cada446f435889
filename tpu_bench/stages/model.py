"""Steps that turn a portable case's `model` into one of fixed shape, in the format that its target takes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from tpu_bench.backends import Model
from tpu_bench.backends.native import backend_for
from tpu_bench.engine.step import ALL_CORES, call
from tpu_bench.errors import InputError
from tpu_bench.models import FixShapesArgs, FrameworkArgs, Request, weights_file
from tpu_bench.plan import Plan
from tpu_bench.stages.databases import add_feed, feed_arguments
from tpu_bench.stages.fetching import fetch, fetch_downloads
from tpu_bench.stages.frameworks import add_conversion, fetch_source
from tpu_bench.stages.origins import Route, model_key, sources_of
from tpu_bench.tree import Case
from tpu_bench.tree.model_source import LITERT, ONNX, Source

_FILE_NAMES = {ONNX: "graph.onnx", LITERT: "graph.tflite"}
_STEPS = {ONNX: "tpu_bench.models.graph:fix_shapes", LITERT: "tpu_bench.models.litert:fix_shapes"}


def request_of(case: Case, source: Source) -> Request:
    values = case.get("input_values", {})
    return Request(
        source.precision,
        case.shape,
        dict(case.sizes or {}),
        case.get("dynamic_axes", False),
        case.batch_axes,
        sweeps_batches="batch_sizes" in case,
        values=values,
        values_at=case.where("input_values") if values else ("", 0),
        model_at=case.where(model_key(case)),
    )


def prepare_model(plan: Plan, route: Route, calibration: Path | None) -> Model:
    case, (source, form) = plan.case, route
    folder = case.workdir if source.precision == "FP32" else case.workdir / f"given-{source.precision}"
    file, facts = folder / _FILE_NAMES.get(form, "graph.recipe"), folder / "graph.json"
    downloads, request, where = fetch_downloads(plan), request_of(case, source), case.where(model_key(case))
    samples, why_not = feed_arguments(plan, facts)
    about = {"has_samples": bool(samples), "why_no_samples": why_not}
    fields: dict[str, Any] = {"folder": folder, "outputs": [file, facts]}
    if form in _STEPS:
        if source.is_a_file:
            original = _export(plan, source, downloads) if "export" in case else fetch(plan, source.options, where)
            args = FixShapesArgs(request, file, facts, about, original)
        else:
            converted = add_conversion(plan, source, request, downloads)
            args = FixShapesArgs(request, file, facts, about, converted.destination, converted.facts)
        fields |= {
            "inputs": filter(None, [args.source, args.converted]),
            "optional_outputs": (str(weights_file(file)),),
        }
        plan.add_build("graph", call(_STEPS[form], args), tools=[plan.software("onnx")], in_toolchain=False, **fields)
    else:
        described, inputs = fetch_source(plan, source, where)
        command = call(
            "tpu_bench.models.recipe:write_recipe", FrameworkArgs(request, file, facts, about, form, described)
        )
        fields |= {"inputs": [*inputs, *downloads, *case.get("inputs", [])], "watched": "folder" not in described}
        own = backend_for(form)
        fields |= {"tools": [own.tool(plan)], "cores": ALL_CORES, **plan.runtime_fields(*own.build_env_keys)}
        plan.add_build("graph", command, **fields)
    if samples:
        add_feed(plan, *samples)
    return Model(file, facts, calibration, samples[0].destination if samples else None, form, source.precision)


def _export(plan: Plan, source: Source, downloads: list[Path]) -> Path:
    case, key = plan.case, model_key(plan.case)
    files = {x: Path(os.path.normpath(case.workdir / each.options["path"])) for x, each in sources_of(case).items()}
    # Each shape and target exports for itself, and the files are removed before each export.
    built = ("graph", *case.get("precisions", files))
    if any(file.parent != case.workdir or file.stem in built for file in files.values()):
        message = f"with `export`, `{key}` names the file that it writes in the workdir, such as $(workdir)/model.onnx"
        raise InputError(message, case.where(key))
    command = case.get("export")
    command = command if isinstance(command, str) else tuple(command)
    plan.add_users_command(
        "export", command, inputs=downloads, outputs=files.values(), owns_folder=True, in_toolchain=False
    )
    return files[source.precision]
