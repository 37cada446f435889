"""The base of backends whose runtime is a Python library. They differ only in building and in their Session."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from tpu_bench.backends import Backend, BuildArgs, Finding, Inference, Model, Quantising, QuantisingBuildArgs, Variant
from tpu_bench.backends.probe import ask, where_to_ask
from tpu_bench.data.layout import database_files
from tpu_bench.engine.needs import Need
from tpu_bench.engine.step import ALL_CORES, call
from tpu_bench.errors import InputError, install_line
from tpu_bench.models import runtime_file, weights_file
from tpu_bench.plan import Plan, installed_version, versions
from tpu_bench.results.record import Record
from tpu_bench.results.sampling import DEFAULT_BUDGET
from tpu_bench.system import machine
from tpu_bench.timing import TIME_SESSION, TimeSessionArgs
from tpu_bench.tree import Case
from tpu_bench.tree.model_source import JAX, TORCH

# Each of these installs the folder `onnxruntime`, over whichever other one is there.
ONNX_RUNTIME_BUILDS = tuple(f"onnxruntime{end}" for end in ("", "-gpu", "-openvino", "-rocm", "-migraphx", "-qnn"))


def runtime(*packages: str) -> str:
    """Every build is quantised or checked by ONNX Runtime, so that counts too."""
    software = versions(*packages, "onnx", *filter(installed_version, ONNX_RUNTIME_BUILDS))
    return software and f"{software} on {machine.processor_name()}"


def for_model(session: Mapping[str, Any], model: Model) -> dict[str, Any]:
    return {**session, **({} if model.precision == "FP32" else {"is_as_given": True})}


def quantising_of(case: Case) -> Quantising:
    given = case.get("calibration", {})
    names = tuple(given.get("keep_float", ()))
    return Quantising(
        given.get("method", "minmax"), names, case.where("calibration", "keep_float") if names else ("", 0)
    )


class InProcessBackend(Backend):
    packages: tuple[str, ...]
    extra = ""  # the extra of tpu-bench that installs them
    module = ""  # that a toolchain must be able to import
    loads_model_files = False  # its Session takes the user's file as it takes an artifact
    build_env_keys: tuple[str, ...] = ("build_env",)
    run_env_keys: tuple[str, ...] = ("run_env",)
    # A `module:function` of a runtime's process, an ONNX file and a precision. It returns an artifact of that file.
    onnx_builder = ""
    keeping_float: Mapping[str, Any] = {}  # what its Session takes, so that layers in float stay so
    threads_option = ""  # the runtime's own name for a case's `threads`

    @abstractmethod
    def session(self, plan: Plan) -> dict[str, Any]:
        """Return what `open_session` takes, without the artifact. The Session also takes `threads`."""

    def devices(self, plan: Plan) -> tuple[str, ...]:
        """Return the devices to choose from. A step gets one of them to itself."""
        return ()

    def tool(self, plan: Plan) -> Need:
        """Name the runtime and the processor, on both of which the artifacts and their answers depend."""
        if plan.case.toolchain:
            is_there = not self.module or plan.find(self.module, ask, self.module, "[1]", *where_to_ask(plan)).answer
            return self.tool_of_a_toolchain(plan, bool(is_there))
        what = " and ".join(self.packages)
        message = f"the target {plan.case.target.name} takes {what}; {install_line(self.extra, *self.packages)}"
        return plan.find(what, runtime, *self.packages, beside=[plan.measurer], or_else=message)

    def tool_of_a_toolchain(self, plan: Plan, is_there: bool) -> Need:
        """The runtime is the toolchain's, and the quantiser ours."""
        if (toolchain := plan.case.toolchain) and not is_there:
            message = f"the toolchain {toolchain.name} cannot import {self.module}, which {plan.case.target.name} takes"
            plan.unmet_requirement = plan.unmet_requirement or InputError(message, toolchain.where)
        return plan.find("onnxruntime", runtime, beside=[plan.measurer], or_else="ONNX Runtime is not installed")

    def add_build(self, plan: Plan, model: Model, variant: Variant, function: str, *more_outputs: Path) -> None:
        """Add a step that calls `function` with BuildArgs, to convert or quantise the graph and run it once."""
        calibration = model.calibration if variant.prec == "INT8" != model.precision else None
        args = BuildArgs(
            variant.prec, for_model(self.session(plan), model), model.file, model.facts, calibration, variant.artifact
        )
        if calibration and self.takes_quantising:
            args = QuantisingBuildArgs(**structs.asdict(args), how=quantising_of(plan.case))
        plan.add_build(
            f"build-{variant.prec}",
            call(function, args),
            inputs=[model.file, *model.feed_files, *(database_files(calibration) if calibration else [])],
            outputs=[variant.artifact, *more_outputs],
            optional_outputs=(str(runtime_file(variant.artifact)), str(weights_file(variant.artifact))),
            devices=self.devices(plan),
            tools=[self.tool(plan)],
            **({"cores": ALL_CORES} if model.format in (TORCH, JAX) else {}),  # its compile time is a metric
            **plan.runtime_fields(*self.build_env_keys),
        )

    def time(self, plan: Plan, model: Model, variant: Variant, blank: Record) -> None:
        for args in self.timings(plan, model, variant, blank):
            threads = args.blank.details.get("threads")
            title = f"run-{variant.prec}" + (f"-{threads}t" if threads else "")
            plan.add_measuring_call(title, TIME_SESSION, args, **self.timing_fields(plan, model, variant))

    def timing_fields(self, plan: Plan, model: Model, variant: Variant) -> dict[str, Any]:
        return {
            "inputs": [variant.artifact, *model.feed_files],
            "cores": ALL_CORES,
            "devices": self.devices(plan),
            "alone": True,
            "tools": [self.tool(plan)],
            **plan.runtime_fields(*self.run_env_keys),
        }

    def timings(self, plan: Plan, model: Model, variant: Variant, blank: Record) -> Iterator[TimeSessionArgs]:
        """Yield one for each entry of `threads`."""
        case = plan.case
        usual = case.target.options.get(self.threads_option, "")
        if usual and "threads" in case:
            message = f"the target's option {self.threads_option} would override `threads`; give only one"
            raise InputError(message, case.where("threads"))
        session = {**for_model(self.session(plan), model), "artifact": variant.artifact}
        for threads in case.get("threads", [None]):
            yield TimeSessionArgs(
                blank=replace(blank, details={**blank.details, "threads": str(threads)}) if threads else blank,
                session={**session, "threads": int(usual) if usual.isdecimal() else threads},
                facts=model.facts,
                peak_tops=case.target.tops.get(variant.prec),
                time_rounds=case.get("time_rounds"),
                processes=case.get("processes"),
                budget=case.get("time_budget", DEFAULT_BUDGET),
                on_cpu=not self.devices(plan),
                against=plan.of_other_build({"artifact": variant.artifact, "facts": model.facts}),
                env_names=[name for key in self.run_env_keys for name in case.get(key, {})],
            )

    def inference(self, plan: Plan) -> Inference:
        # The same software on the same processor gives the same answers. A device's driver version is unknown.
        devices = self.devices(plan)
        fields = {"cores": ALL_CORES, "devices": devices, "cacheable": not devices, "tools": [self.tool(plan)]}
        return Inference(self.session(plan), fields | plan.runtime_fields(*self.run_env_keys))

    def diagnose(self) -> list[Finding]:
        found = [(package, installed_version(package)) for package in self.packages]
        return [Finding(name, bool(version), version or install_line(self.extra, name)) for name, version in found]
