"""The one gate: judges a Record's metric against a bound."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tpu_bench.results.directions import better
from tpu_bench.results.metrics import amount_text
from tpu_bench.results.record import HIGHER, LOWER, MEASURED, OK, SHARE, Metric, Record

PASSED, MISSED, NOT_JUDGED = "passed", "missed", "not judged"
NO_ROW = "no row"  # what the verdict of a gate that matches none is about
RELATIONS: dict[str, tuple[str, Callable[[float, float], bool]]] = {
    "at_least": (">=", operator.ge),
    "above": (">", operator.gt),
    "at_most": ("<=", operator.le),
    "below": ("<", operator.lt),
}


class Amount(NamedTuple):
    value: float  # 98% is 0.98
    is_percentage: bool = False


@dataclass(frozen=True)
class Gate:
    metric: str
    bounds: Mapping[str, Amount]  # by relation; or `reference` and `tolerance`
    of: Mapping[str, str] | None = None  # the `prec` and `target` of the variant that the bounds are shares of
    where: str = ""


@dataclass(frozen=True)
class Verdict:
    row: str
    metric: str
    outcome: str
    value: float | None = None
    bound: float | None = None
    margin: float | None = None  # what is left to the bound; below 0 it is what is lacking
    text: str = ""  # all of this in words
    where: str = ""

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


def judge(gate: Gate, record: Record, others: Sequence[Record] = ()) -> list[Verdict]:
    """`others` are the rows among which the variant that the gate is relative to is found."""

    def miss(why: str) -> list[Verdict]:
        return [Verdict(record.label, gate.metric, MISSED, text=why, where=gate.where)]

    if problem := _why_no_value(record, gate.metric):
        return miss(problem)
    metric, scale, basis = record.metrics[gate.metric], 1.0, ""
    if gate.of is not None:
        wanted = " ".join(gate.of.values())
        found = [other for other in others if _is_variant(other, record, gate.of)]
        # A command case's rows may have names of their own.
        if (
            len(
                found := [other for other in found if _stem(other) == _stem(record)]
                or [other for other in found if "/" in other.name + record.name]
            )
            != 1
        ):
            return miss(f"it is relative to {wanted}, of which this run has {len(found) or 'no'} rows")
        if problem := _why_no_value(found[0], gate.metric):
            return miss(f"it is relative to {wanted}, where {problem}")
        if (scale := found[0].metrics[gate.metric].value or 0) <= 0:
            return miss(f"it is relative to {wanted}, where {gate.metric} is {scale:g}")
        basis = f" of {wanted}'s {amount_text(scale, metric.unit)}"
    elif problem := _why_the_bounds_do_not_fit(gate, metric):
        return miss(problem)
    return [
        _verdict(gate, record, metric, relation, bound * scale, f"{bound:.4g}x{basis}" if basis else origin)
        for relation, bound, origin in _limits(gate, metric)
    ]


def _why_no_value(record: Record, name: str) -> str:
    if record.status != OK:
        return f"there is no {name}: the row's status is {record.status}"
    if (value := record.value(name)) is None:
        known = (key for key in record.metrics if record.value(key) is not None)
        return f"there is no {name}; the row has {', '.join(known)}"
    return "" if math.isfinite(value) else f"{name} is {value}"


def _why_the_bounds_do_not_fit(gate: Gate, metric: Metric) -> str:
    for relation, amount in gate.bounds.items():
        if relation != "tolerance" and amount.is_percentage and metric.unit != SHARE:
            return f"{gate.metric} is no share, so a percentage needs `of`"
        if (
            metric.unit == SHARE
            and not amount.is_percentage
            and amount.value >= 1 + (relation != "tolerance") * 1e-9
            and gate.metric != "cpu_usage"
        ):
            return f"{gate.metric} is a share; write {amount.value:g}% or {amount.value / 100:g}"
    return ""


def _is_variant(other: Record, record: Record, of: Mapping[str, str]) -> bool:
    def place(row: Record) -> tuple[object, ...]:
        return row.table, row.case, row.details.get("threads"), row.variables

    prec, target = of.get("prec", record.prec), of.get("target", record.target)
    is_named = (other.prec.lower(), other.target.lower()) == (prec.lower(), target.lower())
    return is_named and place(other) == place(record) and other.shape in (record.shape, "")


def _stem(row: Record) -> str:
    return row.name.replace(f"_{row.prec}", "")


def _limits(gate: Gate, metric: Metric) -> Iterator[tuple[str, float, str]]:
    yield from ((relation, amount.value, "") for relation, amount in gate.bounds.items() if relation in RELATIONS)
    if "reference" in gate.bounds:
        reference, tolerance = gate.bounds["reference"].value, gate.bounds["tolerance"]
        room = tolerance.value * (abs(reference) if tolerance.is_percentage else 1)
        origin = f"the reference is {amount_text(reference, metric.unit)}"
        # Doing better than a reference is no miss.
        if (direction := better(gate.metric, metric)) != LOWER:
            yield "at_least", reference - room, origin
        if direction != HIGHER:
            yield "at_most", reference + room, origin


def _verdict(gate: Gate, record: Record, metric: Metric, relation: str, bound: float, origin: str) -> Verdict:
    sign, holds = RELATIONS[relation]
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
    return Verdict(
        record.label, gate.metric, PASSED if holds(compared, bound) else MISSED, value, bound, margin, text, gate.where
    )
