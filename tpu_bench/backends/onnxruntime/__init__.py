"""ONNX Runtime, on the CPU or through any of its execution providers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tpu_bench.backends import Finding, Model, Variant
from tpu_bench.backends.in_process import ONNX_RUNTIME_BUILDS, InProcessBackend, quantising_of, runtime
from tpu_bench.backends.probe import ask, where_to_ask
from tpu_bench.engine.needs import Need
from tpu_bench.errors import InputError
from tpu_bench.plan import Plan, installed_version
from tpu_bench.runtimes.onnxruntime.provider_options import GPUS
from tpu_bench.tree.targets import CPU_PROVIDER

SESSION = "tpu_bench.runtimes.onnxruntime.session:Session"
_GPU_FIX = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]' nvidia-ml-py"
_CUDA_VERSIONS = "that brings CUDA 13; add `<1.27` after the `]` for CUDA 12"


class OnnxRuntime(InProcessBackend):
    loads_model_files = takes_quantising = True
    onnx_builder = f"{__name__}.build:artifact_of"
    keeping_float: Mapping[str, Any] = {"keeps_float": True}
    module = "onnxruntime"
    threads_option = "intra_op_num_threads"

    def supports(self, plan: Plan, prec: str) -> bool:
        """A provider takes any graph, and works out in FP32 what it has no arithmetic for."""
        if (provider := plan.case.target.provider) == CPU_PROVIDER:
            return prec in ("FP32", "INT8")
        return prec == "FP32" or (prec == "FP16" and (provider.startswith(GPUS) or "FP16" in plan.case.target.tops))

    def runs_as_given(self, plan: Plan, prec: str) -> bool:
        return True

    def build(self, plan: Plan, model: Model, precisions: Sequence[str]) -> list[Variant]:
        variants = [Variant(prec, plan.case.workdir / f"{prec}.onnx") for prec in precisions]
        for variant in variants:
            self.add_build(plan, model, variant, f"{__name__}.build:build")
        return variants

    def session(self, plan: Plan) -> dict[str, Any]:
        target = plan.case.target
        session = {
            "open": SESSION,
            "provider": target.provider,
            "options": target.options,
        }
        session |= self.keeping_float if quantising_of(plan.case).keep_float else {}
        return session | ({"options_at": target.where} if target.options else {})

    def devices(self, plan: Plan) -> tuple[str, ...]:
        return () if plan.case.target.provider == CPU_PROVIDER else tuple(map(str, plan.options.devices))

    def tool(self, plan: Plan) -> Need:
        provider, message = plan.case.target.provider, "ONNX Runtime is not installed"
        if plan.case.toolchain:
            found = plan.find("ONNX Runtime's providers", providers, *where_to_ask(plan), beside=[plan.measurer]).answer
            lacks = f"the ONNX Runtime of the toolchain {plan.case.toolchain.name} has no {provider}"
            problem = InputError(f"{lacks}, only {', '.join(found or ())}", plan.case.toolchain.where)
            plan.unmet_requirement = plan.unmet_requirement or (problem if found and provider not in found else None)
            return self.tool_of_a_toolchain(plan, is_there=bool(found))
        if provider != CPU_PROVIDER:
            others = plan.find("ONNX Runtime's providers", providers, beside=[plan.measurer]).answer or ()
            hint = (
                f"swap it: {_GPU_FIX} ({_CUDA_VERSIONS})"
                if provider.startswith(("CUDA", "Tensorrt"))
                else "install a build that has it"
            )
            message = f"this ONNX Runtime has no {provider}, only {', '.join(others)}; {hint}"
        return plan.find(provider, runtime_with, provider, beside=[plan.measurer], or_else=message)

    def diagnose(self) -> list[Finding]:
        builds = [f"{name} {version}" for name in ONNX_RUNTIME_BUILDS if (version := installed_version(name))]
        if len(builds) > 1:
            problem = f"{' and '.join(builds)} overwrite each other; uninstall them all, then install one"
            return [Finding("ONNX Runtime", False, problem)]
        has_cuda = "CUDAExecutionProvider" in providers()
        found = f"{builds[0]}: {', '.join(providers())}" if builds else "pip install onnxruntime"
        cuda = f"{_GPU_FIX} ({_CUDA_VERSIONS})"
        if has_cuda:
            built_for = ask("onnxruntime", "[getattr(onnxruntime, 'cuda_version', '')]")
            cuda = f"built for CUDA {''.join(built_for) or 'of an unknown version'}; a build shows whether it starts"
        return [Finding("ONNX Runtime", bool(builds), found), Finding("CUDA provider", has_cuda, cuda)]


def providers(*toolchain: Any) -> tuple[str, ...]:
    return ask("onnxruntime", "onnxruntime.get_available_providers()", *toolchain)


def runtime_with(provider: str) -> str:
    return runtime() if provider == CPU_PROVIDER or provider in providers() else ""


BACKEND = OnnxRuntime()
