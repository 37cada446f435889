"""The backend of a target that only command cases reach: the configs know its toolchain, and we do not."""

from __future__ import annotations

from collections.abc import Sequence

from tpu_bench.backends import Backend, Finding, Inference, Model, Variant
from tpu_bench.plan import Plan
from tpu_bench.results.record import Record


class CommandsOnly(Backend):
    def supports(self, plan: Plan, prec: str) -> bool:
        return False

    def build(self, plan: Plan, model: Model, precisions: Sequence[str]) -> list[Variant]:
        return []

    def time(self, plan: Plan, model: Model, variant: Variant, blank: Record) -> None:
        raise AssertionError("it builds no variant")

    def inference(self, plan: Plan) -> Inference:
        raise AssertionError("it builds no variant")

    def diagnose(self) -> list[Finding]:
        return []


BACKEND = CommandsOnly()
