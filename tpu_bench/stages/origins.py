"""Says from which of a case's models each precision comes, and in which format the target gets it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from tpu_bench.backends import BACKENDS, Backend
from tpu_bench.errors import InputError
from tpu_bench.models.formats.precision import precision_of
from tpu_bench.plan import Plan
from tpu_bench.tree import Case, model_source
from tpu_bench.tree.model_source import JAX, ONNX, TORCH, Source

_CONVERTED_TO = {TORCH: ONNX, JAX: ONNX}  # only from FP32


class Route(NamedTuple):
    source: Source
    format: str  # empty if there is no route


def backend_of(case: Case) -> Backend:
    return BACKENDS.get(case.target.backend, case.target.where)


def model_key(case: Case) -> str:
    return "onnx" if "onnx" in case or "model" not in case.settings else "model"


def sources_of(case: Case) -> dict[str, Source]:
    """By precision. Where the config says none, a file that is there tells its own."""
    key = model_key(case)
    check = (
        model_source.exported_files
        if "export" in case
        else model_source.onnx_files
        if key == "onnx"
        else model_source.models
    )
    if not (sources := case.get(key, check=check)):
        raise InputError(f"`{key}` is empty; give the model's path, URL or Hugging Face file", case.where(key))
    if not (source := sources[0]).precision:
        is_there = "path" in source.options and "export" not in case and not _is_a_download(case, source)
        sources = [
            source._replace(precision=precision_of(Path(source.options["path"]), source.format) if is_there else "FP32")
        ]
    return {each.precision: each for each in sources}


def _is_a_download(case: Case, source: Source) -> bool:
    """Whether that is in the cache yet must not change a row."""
    names = (name for name, file in case.get("downloads", {}).items() if "sha256" in file)
    return any(os.path.normpath(case.presets[name]) == source.options["path"] for name in names)


def wanted_precisions(case: Case) -> list[str]:
    wanted: list[str] = case.get("precisions") or list(sources_of(case))
    return wanted


def route_of(plan: Plan, source: Source) -> Route:
    converted = _CONVERTED_TO.get(source.format) if source.precision == "FP32" else None
    return Route(source, next((x for x in (source.format, converted) if x and x in backend_of(plan.case).formats), ""))


def routes(plan: Plan) -> dict[str, Route]:
    """Return those of the precisions that the target supports."""
    case, backend, sources = plan.case, backend_of(plan.case), sources_of(plan.case)
    found: dict[str, Route] = {}
    for prec in wanted_precisions(case):
        if not (source := sources.get(prec) or sources.get("FP32")):
            message = f"the model is {' and '.join(sources)} already, and {prec} cannot be built from that"
            raise InputError(
                f"{message}; change `precisions`, or give `model: {{FP32: ..., {min(sources)}: ...}}`",
                case.where("precisions"),
            )
        route = route_of(plan, source)
        if source.precision != "FP32":
            is_supported = backend.runs_as_given(plan, prec)
        else:  # only ONNX is quantised here
            is_supported = backend.supports(plan, prec) and (prec != "INT8" or route.format == ONNX)
        found |= {prec: route} if route.format and is_supported else {}
    return found


def why_unsupported(plan: Plan, prec: str) -> str:
    """Return nothing if the target just lacks the precision."""
    sources, target = sources_of(plan.case), plan.case.target.name
    source = sources.get(prec) or sources["FP32"]
    if route_of(plan, source).format:
        return f"{target} builds {prec} only from an FP32 model" if source.precision != "FP32" else ""
    return f"{target} takes no {source.format} model" + f" in {prec}" * (
        source.precision != "FP32" and not source.is_a_file
    )
