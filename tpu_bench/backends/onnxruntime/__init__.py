"""ONNX Runtime on the CPU."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tpu_bench import machine
from tpu_bench.backends import Backend, Finding, Inference, Model, Variant
from tpu_bench.data.layout import database_files
from tpu_bench.engine.step import ALL_CORES, call
from tpu_bench.plan import Plan, installed_version, versions
from tpu_bench.results.record import Record
from tpu_bench.tree.targets import Target


class OnnxRuntime(Backend):
    def precisions(self, target: Target) -> Collection[str]:
        return ("FP32", "INT8")

    def build(self, plan: Plan, model: Model, precisions: Sequence[str]) -> list[Variant]:
        variants = [Variant(prec, plan.case.workdir / f"{prec}.onnx") for prec in precisions]
        for variant in variants:
            inputs = [model.onnx]
            if variant.prec == "INT8" and model.calibration:
                inputs += database_files(model.calibration)
                function, arguments = "quantize:build_int8", {"calibration": model.calibration}
            else:
                function, arguments = "session:build_fp32", {}
            plan.add_build(
                f"build-{variant.prec}",
                call(f"{__name__}.{function}", source=model.onnx, artifact=variant.artifact, **arguments),
                inputs=inputs,
                outputs=[variant.artifact],
                tool=versions("onnxruntime", "onnx"),
            )
        return variants

    def time(self, plan: Plan, model: Model, variant: Variant, blank: Record) -> None:
        case = plan.case
        threads = case.get("threads", machine.physical_cores())
        plan.add_measurement(
            f"run-{variant.prec}",
            blank,
            lambda records: call(
                "tpu_bench.backends.timing:time_session",
                blank=blank.to_json(),
                session={**self.inference(plan).session, "artifact": variant.artifact, "threads": threads},
                facts=model.facts,
                peak_tops=case.target.tops.get(variant.prec),
                time_rounds=case.get("time_rounds"),
                records=records,
            ),
            inputs=[variant.artifact, model.facts],
            cores=ALL_CORES,
            alone=True,
        )

    def inference(self, plan: Plan) -> Inference:
        # The same software on the same processor gives the same answers, so they need not be worked out twice.
        tool = f"{versions('onnxruntime')} on {machine.processor_name()}"
        session = {"open": f"{__name__}.session:Session"}
        return Inference(session, {"cores": ALL_CORES, "cacheable": True, "tool": tool})

    def diagnose(self) -> list[Finding]:
        version = installed_version("onnxruntime")
        return [Finding("ONNX Runtime", bool(version), version or "missing: pip install onnxruntime")]


BACKEND = OnnxRuntime()
