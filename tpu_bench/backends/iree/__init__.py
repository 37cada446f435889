"""IREE: compiles a model ahead of time, into machine code for this processor."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tpu_bench.backends import Model, Variant
from tpu_bench.backends.in_process import InProcessBackend
from tpu_bench.engine.step import ALL_CORES, StepArgs, call
from tpu_bench.errors import InputError
from tpu_bench.models import runtime_file
from tpu_bench.plan import Plan

SESSION = "tpu_bench.runtimes.iree:Session"


class CompileArgs(StepArgs):
    model: Model
    options: dict[str, str]
    artifact: Path


class Iree(InProcessBackend):
    packages, extra = ("iree-base-compiler", "iree-base-runtime"), "iree"
    module = "iree.runtime"

    def supports(self, plan: Plan, prec: str) -> bool:
        return prec == "FP32"

    def runs_as_given(self, plan: Plan, prec: str) -> bool:
        return True

    def build(self, plan: Plan, model: Model, precisions: Sequence[str]) -> list[Variant]:
        artifact, options = plan.case.workdir / f"{model.precision}.vmfb", plan.case.target.options
        if lower := next((name for name, value in options.items() if "demote" in name and "16" in name + value), None):
            raise InputError(f"with {lower}, the row would say {model.precision} and be wrong", plan.case.target.where)
        command = call(f"{__name__}.build:build", CompileArgs(model, dict(options), artifact))
        inputs, outputs = (
            [model.onnx, *model.feed_files],
            [artifact, artifact.with_suffix(".json"), runtime_file(artifact)],
        )
        fields = {"cores": ALL_CORES, "tools": [self.tool(plan)], **plan.runtime_fields("build_env")}
        plan.add_build(f"build-{model.precision}", command, inputs=inputs, outputs=outputs, **fields)
        return [Variant(model.precision, artifact)]

    def session(self, plan: Plan) -> dict[str, Any]:
        return {"open": SESSION}


BACKEND = Iree()
