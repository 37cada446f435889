"""The backends that run a model in its own format: PyTorch, eager or compiled; JAX on XLA; and LiteRT."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tpu_bench.backends import Model, Variant
from tpu_bench.backends.in_process import InProcessBackend
from tpu_bench.errors import InputError, short_path, suggestion
from tpu_bench.plan import Plan
from tpu_bench.tree.model_source import JAX, LITERT, TORCH


class Native(InProcessBackend):
    opener: str  # its Session, whose defaults are the plain CPU
    suffix = ".recipe"
    precisions: tuple[str, ...] = ("FP32",)  # that it builds from an FP32 model
    choices: Mapping[str, Sequence[str] | None] = {}  # its options, with the values that each takes

    def supports(self, plan: Plan, prec: str) -> bool:
        return prec in self.precisions

    def runs_as_given(self, plan: Plan, prec: str) -> bool:
        return True

    def build(self, plan: Plan, model: Model, precisions: Sequence[str]) -> list[Variant]:
        variants = [Variant(prec, plan.case.workdir / f"{prec}{self.suffix}") for prec in precisions]
        for variant in variants:
            self.add_build(plan, model, variant, f"{__package__}.native_build:build")
        return variants

    def options(self, plan: Plan) -> dict[str, str]:
        target = plan.case.target
        for name, value in target.options.items():
            if name not in self.choices:
                hint = suggestion(name, self.choices) or f"; it takes {', '.join(self.choices)}"
                raise InputError(f"the target {target.name} has no option {name!r}{hint}", target.where)
            if (choices := self.choices[name]) and value.lower() not in choices:
                raise InputError(f"the option {name} takes {', '.join(choices)}, not {value!r}", target.where)
        return {name: value.lower() if self.choices[name] else value for name, value in target.options.items()}

    def session(self, plan: Plan) -> dict[str, Any]:
        return {"open": self.opener, "device": self.options(plan).get("device", "cpu")}

    def devices(self, plan: Plan) -> tuple[str, ...]:
        return () if self.session(plan)["device"] == "cpu" else tuple(map(str, plan.options.devices))


class OfCode(Native):
    """Each process builds and compiles the model anew, so all must have the same variables."""

    build_env_keys = run_env_keys = ("build_env", "run_env")


class Torch(OfCode):
    formats, packages, extra, module = (TORCH,), ("torch",), "torch", "torch"
    opener = "tpu_bench.runtimes.torch.session:Session"
    precisions = ("FP32", "FP16", "BF16")
    choices: Mapping[str, Sequence[str] | None] = {"device": ("cpu", "cuda", "xpu", "mps")}


class TorchCompile(Torch):
    choices: Mapping[str, Sequence[str] | None] = {
        **Torch.choices,
        "mode": None,
        "backend": None,
        "fullgraph": ("true", "false"),
    }

    def session(self, plan: Plan) -> dict[str, Any]:
        given = {name: value for name, value in self.options(plan).items() if name != "device"}
        arguments = {
            **given,
            "fullgraph": given.get("fullgraph") == "true",
            "dynamic": plan.case.get("dynamic_axes", False),
        }
        return super().session(plan) | {"compiling": arguments}


class Xla(OfCode):
    formats, packages, extra, module = (JAX,), ("jax", "jaxlib"), "xla", "jax"
    opener = "tpu_bench.runtimes.jax:Session"
    choices: Mapping[str, Sequence[str] | None] = {"device": ("cpu", "gpu", "tpu")}


class LiteRt(Native):
    formats, packages, extra, module = (LITERT,), ("ai-edge-litert",), "litert", "ai_edge_litert.interpreter"
    opener, suffix = "tpu_bench.runtimes.litert:Session", ".tflite"
    loads_model_files = True

    def session(self, plan: Plan) -> dict[str, Any]:
        """Any other option is the delegate's."""
        target = plan.case.target
        options = dict(target.options)
        if (delegate := options.pop("delegate", "xnnpack")).lower() in ("xnnpack", "none"):
            if options:
                raise InputError(
                    f"only a `delegate` from a library takes options, such as {min(options)}", target.where
                )
            return {"open": self.opener, "delegate": delegate.lower()}
        if "/" in delegate and not os.path.isfile(delegate := os.path.join(plan.case.root, delegate)):
            raise InputError(f"the delegate {short_path(delegate)} does not exist", target.where)
        return {"open": self.opener, "delegate": delegate, "options": options}

    def devices(self, plan: Plan) -> tuple[str, ...]:
        return tuple(map(str, plan.options.devices)) if "options" in self.session(plan) else ()


def backend_for(model_format: str) -> Native:
    """Return the one that is the format's own."""
    return next(each for each in (EAGER, XLA, LITE_RT) if model_format in each.formats)


EAGER, COMPILED, XLA, LITE_RT = Torch(), TorchCompile(), Xla(), LiteRt()
