"""Holds one value to a gate's bounds."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator

from tpu_bench.results.metrics import HIGHER, LOWER, SHARE, Metric, amount_text, direction
from tpu_bench.results.outcomes import GATE_PASSED, MISSED, GateResult
from tpu_bench.results.owed import SIGNS, Gate
from tpu_bench.results.record import MEASURED, OK, Record

_HOLDS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}


def check_bounds(gate: Gate, record: Record, bases: list[Record]) -> list[GateResult]:
    """For a gate with `of`, `bases` are the rows of that variant. There must be one."""

    def miss(why: str) -> list[GateResult]:
        return [GateResult(record.label, gate.metric, MISSED, text=why, where=gate.where)]

    if problem := _why_no_value(record, gate.metric):
        return miss(problem)
    metric, scale, basis = record.metrics[gate.metric], 1.0, ""
    if gate.of is not None:
        wanted = " ".join(gate.of.values())
        if len(bases) != 1:
            return miss(f"it is relative to {wanted}, of which this run has {len(bases) or 'no'} rows")
        if problem := _why_no_value(bases[0], gate.metric):
            return miss(f"it is relative to {wanted}, where {problem}")
        if (scale := bases[0].metrics[gate.metric].value or 0) <= 0:
            return miss(f"it is relative to {wanted}, where {gate.metric} is {scale:g}")
        basis = f" of {wanted}'s {amount_text(scale, metric.unit)}"
    elif problem := _why_the_bounds_do_not_fit(gate, metric):
        return miss(problem)
    return [
        _result(gate, record, metric, sign, bound * scale, f"{bound:.4g}x{basis}" if basis else origin)
        for sign, bound, origin in _limits(gate, record, metric)
    ]


def _why_no_value(record: Record, name: str) -> str:
    if record.status != OK:
        return f"there is no {name}: the row's status is {record.status}"
    if (value := record.value(name)) is None:
        known = (key for key in record.metrics if record.value(key) is not None)
        return f"there is no {name}; the row has {', '.join(known)}"
    return "" if math.isfinite(value) else f"{name} is {value}"


def _why_the_bounds_do_not_fit(gate: Gate, metric: Metric) -> str:
    is_share = metric.unit == SHARE or metric.may_be_share
    for relation, amount in gate.bounds.items():
        if relation != "tolerance" and amount.is_percentage and not is_share:
            return f"{gate.metric} is no share, so a percentage needs `of`"
        if (
            metric.unit == SHARE
            and not amount.is_percentage
            and amount.value >= 1 + (relation != "tolerance") * 1e-9
            and gate.metric != "cpu_usage"
        ):
            return f"{gate.metric} is a share; write {amount.value:g}% or {amount.value / 100:g}"
    return ""


def _limits(gate: Gate, record: Record, metric: Metric) -> Iterator[tuple[str, float, str]]:
    yield from ((SIGNS[name], amount.value, "") for name, amount in gate.bounds.items() if name in SIGNS)
    if "reference" in gate.bounds:
        reference, tolerance = gate.bounds["reference"].value, gate.bounds["tolerance"]
        room = tolerance.value * (abs(reference) if tolerance.is_percentage else 1)
        better = direction(record.table, gate.metric, metric)
        origin = f"the reference is {amount_text(reference, metric.unit)}"
        origin += "" if better else ", and it is not known whether higher or lower is better"
        # Doing better than a reference is no miss.
        if better != LOWER:
            yield ">=", reference - room, origin
        if better != HIGHER:
            yield "<=", reference + room, origin


def _result(gate: Gate, record: Record, metric: Metric, sign: str, bound: float, origin: str) -> GateResult:
    value = metric.value or 0.0
    # 0.98 * 0.5 is not quite 0.49 in binary, and a value that lies on its bound must not fall either way by chance.
    compared = bound if math.isclose(value, bound, rel_tol=1e-12) else value
    margin = (compared - bound if sign.startswith(">") else bound - compared) + 0.0
    digits = next((n for n in range(4, 13) if compared == bound or f"{value:.{n}g}" != f"{bound:.{n}g}"), 13)
    label = "" if record.measurement == MEASURED else f" ({record.measurement})"
    why = f" ({origin})" if origin else ""
    text = (
        f"{gate.metric} is {amount_text(value, metric.unit, digits)}{label}, and must be {sign} "
        f"{amount_text(bound, metric.unit, digits)}{why}; margin {amount_text(margin, metric.unit)}"
    )
    outcome = GATE_PASSED if _HOLDS[sign](compared, bound) else MISSED
    return GateResult(record.label, gate.metric, outcome, value, bound, margin, text, gate.where)
