"""OpenVINO. INT8 starts from the same quantised graph as on ONNX Runtime."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tpu_bench.backends import Model, Variant
from tpu_bench.backends.in_process import InProcessBackend
from tpu_bench.backends.probe import ask, where_to_ask
from tpu_bench.errors import InputError
from tpu_bench.plan import Plan
from tpu_bench.tree import Case
from tpu_bench.tree.model_source import LITERT, ONNX


class OpenVino(InProcessBackend):
    packages, extra = ("openvino",), "openvino"
    module, formats = "openvino", (ONNX, LITERT)
    takes_quantising, onnx_builder = True, f"{__name__}.build:artifact_of"
    threads_option = "INFERENCE_NUM_THREADS"

    def supports(self, plan: Plan, prec: str) -> bool:
        question = f"openvino.Core().get_property({_device(plan.case)!r}, 'OPTIMIZATION_CAPABILITIES')"
        if prec in ("FP32", "INT8"):
            return True
        # With no answer the build is tried, and shows what is wrong.
        found = plan.find(
            "OpenVINO's precisions",
            ask,
            "openvino",
            question,
            *where_to_ask(plan),
            beside=[plan.measurer, self.tool(plan)],
        )
        return prec in (found.answer or [prec])

    def runs_as_given(self, plan: Plan, prec: str) -> bool:
        return True

    def build(self, plan: Plan, model: Model, precisions: Sequence[str]) -> list[Variant]:
        variants = [Variant(prec, plan.case.workdir / f"{prec}.xml") for prec in precisions]
        for variant in variants:
            self.add_build(plan, model, variant, f"{__name__}.build:build", variant.artifact.with_suffix(".bin"))
        return variants

    def session(self, plan: Plan) -> dict[str, Any]:
        properties = {name: value for name, value in plan.case.target.options.items() if name != "device"}
        return {"open": "tpu_bench.runtimes.openvino:Session", "device": _device(plan.case), "properties": properties}

    def devices(self, plan: Plan) -> tuple[str, ...]:
        if (device := _device(plan.case)) == "CPU":
            return ()
        return (device.partition(".")[2],) if "." in device else tuple(map(str, plan.options.devices))


def _device(case: Case) -> str:
    if (device := case.target.options.get("device", "CPU").upper()).startswith(("AUTO", "HETERO", "MULTI", "BATCH")):
        raise InputError(f"{device} would hide which device is measured; name one, such as GPU.0", case.target.where)
    return device


BACKEND = OpenVino()
