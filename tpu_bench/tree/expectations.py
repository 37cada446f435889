"""What a config's `expect` may say."""

from __future__ import annotations

from typing import Any

from tpu_bench.errors import InputError
from tpu_bench.tree import checks
from tpu_bench.tree.loader import Node

BOUNDS = ("at_least", "above", "at_most", "below", "reference", "tolerance")


@checks.like(checks.text)
def _amount(node: Node, key: str) -> tuple[float, bool]:
    """Return the number, and whether it was written as a percentage."""
    if isinstance(node.data, str) and node.data.rstrip().endswith("%"):
        return checks.number(node.holding(node.data.rstrip()[:-1]), key) / 100, True
    return checks.number(node, key), False


_VARIANT = checks.fields(dict.fromkeys(("prec", "target"), checks.text))


@checks.like(checks.text, _VARIANT)
def _other_variant(node: Node, key: str) -> dict[str, str]:
    if not isinstance(node.data, dict):
        return {"prec": checks.text(node, key)}
    if not (variant := _VARIANT(node, key)):
        raise checks.mismatch(node, key, "a precision, or a map with `prec` or `target`")
    return variant


_FIELDS = checks.fields(
    {
        "metric": checks.text,
        **dict.fromkeys(BOUNDS, _amount),
        "of": _other_variant,
        **dict.fromkeys(("prec", "target", "shape", "name"), checks.some_of(checks.text)),
        "stage": checks.one_of("run", "precision"),
    },
    required=["metric"],
)


@checks.like(_FIELDS)
def expectation(node: Node, key: str) -> dict[str, Any]:
    entry = _FIELDS(node, key)
    if empty := next((name for name, value in node.data.items() if value.data is None), None):
        raise InputError(f"`{key}.{empty}` is empty", node.where)
    if entry.keys().isdisjoint(BOUNDS):
        raise InputError(f"`{key}` needs a bound: {', '.join(BOUNDS[:-1])}", node.where)
    if ("reference" in entry) != ("tolerance" in entry) or entry.get("tolerance", (0,))[0] < 0:
        raise InputError("`reference` goes with a `tolerance` of 0 or more", node.where)
    if "reference" in entry and "of" in entry:
        raise InputError("`of` goes with at_least, above, at_most or below, not with `reference`", node.where)
    for name in BOUNDS if "of" in entry else ():
        if name in entry and not entry[name][1]:
            raise InputError(f"with `of`, `{name}` is a percentage, such as 98%", node.where)
    return entry | {"where": node.where}
