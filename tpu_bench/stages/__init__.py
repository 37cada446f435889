"""The four stages: pure functions from a Case to Steps, for each kind of case."""

from __future__ import annotations

from collections.abc import Callable

from tpu_bench.errors import warn
from tpu_bench.plan import Options, Plan
from tpu_bench.stages import portable, tpu_perf
from tpu_bench.tree import Case, Kind

_STAGES: dict[Kind, dict[str, Callable[[Plan], object]]] = {
    Kind.PORTABLE: portable.STAGES,
    Kind.MLIR: tpu_perf.STAGES,
    Kind.NNTC: tpu_perf.STAGES,
}


def plan_stage(stage: str, case: Case, options: Options) -> Plan:
    plan = Plan(case, options)
    _STAGES[case.kind][stage](plan)
    return plan


def check_case(case: Case) -> None:
    """Raise whatever any stage would raise before it starts."""
    for key in ("tags", "xfail"):
        case.get(key)
    for stage in _STAGES[case.kind]:
        if (lacking := plan_stage(stage, case, Options()).lacking) and lacking.where:
            warn(lacking.message, lacking.where)
    plan_stage("build", case, Options(time=True))
