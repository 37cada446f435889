"""Checks for the values that only one or two keys have."""

from __future__ import annotations

import re
from typing import Any

from tpu_bench.errors import InputError, warn
from tpu_bench.system.redaction import remember_secrets
from tpu_bench.system.size_names import BATCH, PAST, Sizes, plain_name
from tpu_bench.tree import checks
from tpu_bench.tree.checks import fields, like, list_of, map_of, path, positive, some_of, text
from tpu_bench.tree.loader import Node

Shape = tuple[tuple[int, ...], ...]  # the dimensions of each of a model's inputs

STAGES = ("build", "lmdb", "run", "precision")
PRECISIONS = ("FP32", "FP16", "BF16", "INT8", "INT4", "INT2", "INT16", "FP8", "FP4", "FP64")  # a file may have any


@like(text)
def file_name(node: Node, key: str) -> str:
    name = text(node, key).strip()
    if not name or len(name.encode()) > 150 or name.startswith(".") or "/" in name or not name.isprintable():
        raise checks.mismatch(node, key, "usable as a folder name (no `/`, no leading dot, at most 150 bytes)")
    return name


_SIZE = checks.whole(0)


@like(list_of(list_of(list_of(_SIZE))))
def shapes(node: Node, key: str) -> list[Shape]:
    def is_nested(item: Node) -> bool:
        return isinstance(item.data, list) and bool(item.data) and all(isinstance(x.data, list) for x in item.data)

    def shape(entry: Node) -> Shape:
        inputs = entry.data if is_nested(entry) else [entry]
        return tuple(tuple(_SIZE(size, key) for size in sizes.data) for sizes in inputs)

    if not is_nested(node):
        raise checks.mismatch(node, key, "a list of shapes, such as [[1, 3, 224, 224]]")
    return [shape(entry) for entry in node.data]


@like(list_of(list_of(list_of(_SIZE))), list_of(map_of(_SIZE)))
def shapes_or_sizes(node: Node, key: str) -> list[Shape] | list[Sizes]:
    entries = node.data if isinstance(node.data, list) else [node]
    if not any(isinstance(entry.data, dict) for entry in entries):
        return shapes(node, key)
    return [_named_sizes(entry, key) for entry in entries]


def _named_sizes(node: Node, key: str) -> Sizes:
    if not isinstance(node.data, dict) or not node.data:
        raise checks.mismatch(node, key, "sizes by name in every entry or in none, such as {batch: 1, sequence: 128}")
    sizes: dict[str, int] = {}
    for written, value in node.data.items():
        if not re.fullmatch(r"[^\W\d]\w{0,39}", name := plain_name(written)) or name in sizes:
            problem = "is given twice" if name in sizes else "is no name for a size"
            raise InputError(f"`{key}`: {written!r} {problem}", value.where)
        sizes[name] = checks.whole(0 if name == PAST else 1)(value, f"{key}.{written}")
    return {BATCH: 1} | sizes


_AXIS = checks.whole(0, 63)


@like(list_of(_AXIS))
def batch_axis(node: Node, key: str) -> int | list[int | None]:
    if isinstance(node.data, list):
        return [None if each.data is None else _AXIS(each, key) for each in node.data]
    return _AXIS(node, key)


_RANGE = fields(dict.fromkeys(("min", "max"), checks.number), required=("min", "max"))


@like(_RANGE, checks.described({"type": ["array", "string", "number", "boolean"]})(lambda node, key: None))
def input_value(node: Node, key: str) -> Any:
    """A value, a list of them to any depth, or a range. The model's graph says later whether it fits."""

    def literal(each: Node) -> Any:
        if isinstance(each.data, list):
            return list(map(literal, each.data))
        if isinstance(each.data, float):
            return checks.number(each, key)
        return each.data if isinstance(each.data, int) else text(each, key)

    if not isinstance(node.data, dict):
        return literal(node)
    ends = {name: int(end) if end.is_integer() and abs(end) < 1e18 else end for name, end in _RANGE(node, key).items()}
    if ends["min"] > ends["max"]:
        raise InputError(f"the `min` of `{key}` is above its `max`", node.where)
    return ends


@like(list_of(checks.not_negative))
def gops(node: Node, key: str) -> float | list[float]:
    return (list_of(checks.not_negative) if isinstance(node.data, list) else checks.not_negative)(node, key)


_REQUIRABLE = {"variable": text, "path": path, "program": text, "package": text}
_REQUIREMENT = fields({**_REQUIRABLE, "how": text, "stages": some_of(checks.one_of(*STAGES))}, required=["how"])


@like(_REQUIREMENT)
def requirement(node: Node, key: str) -> dict[str, Any]:
    if len((entry := _REQUIREMENT(node, key)).keys() & _REQUIRABLE) != 1:
        raise InputError(f"each entry of `{key}` takes one of: {', '.join(_REQUIRABLE)}", node.where)
    return entry


@like(list_of(text))
def environment(node: Node, key: str) -> dict[str, str]:
    entries = list_of(checks.matching(r"[^=\s]+=.*", "a list of NAME=value"))(node, key)
    remember_secrets(key, entries)
    return dict(entry.split("=", 1) for entry in entries)


@like(text, fields(dict.fromkeys(STAGES, text)))
def expected_failures(node: Node, key: str) -> dict[str, str]:
    """One reason for every stage, or a reason for each of some."""
    reason = checks.matching(r".*\S.*", "the reason why it fails")
    if isinstance(node.data, dict):
        return fields(dict.fromkeys(STAGES, reason))(node, key)
    return dict.fromkeys(STAGES, reason(node, key))


@like(text)
def threshold(node: Node, key: str) -> float | None:
    """A bare number may be a detector's threshold, which a config of 0.1.0 could have as a variable."""
    if re.fullmatch(r"[0-9]{0,4}\.?[0-9]{1,9} ?%", str(node.data)):
        return float(node.data.rstrip("% ")) / 100
    warn(f"`{key}` is no percentage such as 10%, so comparisons do not use it", node.where)
    return None


@like(map_of(positive))
def peaks(node: Node, key: str) -> dict[str, float]:
    peaks = {precision.upper(): tops for precision, tops in map_of(positive)(node, key).items()}
    if unknown := peaks.keys() - set(PRECISIONS):
        raise InputError(f"`{key}` takes {', '.join(PRECISIONS)}, not {min(unknown)}", node.where)
    return peaks
