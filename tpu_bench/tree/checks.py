"""Checks for config values. Each takes an expanded Node and its key, and returns plain data or raises."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from tpu_bench.errors import InputError, suggestion
from tpu_bench.system.redaction import shorten
from tpu_bench.tree.loader import Node

T = TypeVar("T")
Check = Callable[[Node, str], T]
Schema = dict[str, Any]  # JSON Schema

VARIABLE: Schema = {"type": "string", "pattern": r"\$\("}


def described(schema: Schema | Callable[[], Schema]) -> Callable[[Check[T]], Check[T]]:
    """Say what a check takes, for editors. A function is called only when that is asked for."""

    def decorate(check: Check[T]) -> Check[T]:
        vars(check)["schema"] = schema
        return check

    return decorate


def schema_of(check: Check[Any]) -> Schema:
    """Any value may be left empty, or come from a variable."""
    schema = vars(check).get("schema", {})
    schema = schema() if callable(schema) else schema
    return {"anyOf": [*schema.get("anyOf", [schema]), VARIABLE, {"type": "null"}]} if schema else {}


def _numeric(kind: str = "number", **bounds: float) -> Schema:
    return {"anyOf": [{"type": kind, **bounds}, {"type": "string", "pattern": "^[-+.0-9eE]+$"}]}


def _one_or_list(item: Check[Any], **bounds: int) -> Schema:
    one = schema_of(item)
    return one and {"anyOf": [{"type": "array", "items": one, **bounds}, *one["anyOf"][:-2]]}


def mismatch(node: Node, key: str, wanted: str) -> InputError:
    kinds = {dict: "a map", type(None): "empty"}
    found = kinds.get(type(node.data)) or repr(node.plain())
    return InputError(f"`{key}` must be {wanted}, not {shorten(found, 60)}", node.where)


def anything(node: Node, key: str) -> Any:
    return node.plain()


@described({"type": ["string", "number"]})
def text(node: Node, key: str) -> str:
    if isinstance(node.data, bool) or not isinstance(node.data, (str, int, float)) or "\0" in str(node.data):
        raise mismatch(node, key, "text")
    return str(node.data)


@described({"type": ["string", "number", "boolean"]})
def word(node: Node, key: str) -> str:
    """Text for another program, to which `true` is a word like any other."""
    return str(node.data).lower() if isinstance(node.data, bool) else text(node, key)


@described({"enum": [True, False, "yes", "no", 1, 0]})
def flag(node: Node, key: str) -> bool:
    answer = str(node.data).lower()
    if answer not in ("true", "false", "yes", "no", "1", "0"):
        raise mismatch(node, key, "true or false")
    return answer in ("true", "yes", "1")


@described(_numeric())
def number(node: Node, key: str) -> float:
    """Text is accepted too: YAML reads `1e3` as text, and so does `$(env:N)`."""
    try:
        if not isinstance(node.data, bool) and math.isfinite(value := float(node.data)):
            return value
    except (TypeError, ValueError, OverflowError):
        pass
    raise mismatch(node, key, "a number")


@described(_numeric(exclusiveMinimum=0))
def positive(node: Node, key: str) -> float:
    if (value := number(node, key)) <= 0:
        raise mismatch(node, key, "above 0")
    return value


@described(_numeric(minimum=0))
def not_negative(node: Node, key: str) -> float:
    if (value := number(node, key)) < 0:
        raise mismatch(node, key, "0 or more")
    return value


def whole(minimum: int, maximum: int = 10**12) -> Check[int]:
    @described(lambda: _numeric("integer", minimum=minimum, maximum=maximum))
    def check(node: Node, key: str) -> int:
        if not re.fullmatch(r"-?[0-9]{1,18}(\.0+)?", str(node.data)):
            raise mismatch(node, key, "a whole number")
        if not minimum <= (value := int(float(node.data))) <= maximum:
            raise mismatch(node, key, f"{minimum} or more" if value < minimum else f"at most {maximum:,}")
        return value

    return check


count = whole(1)


@described({"type": "string"})
def path(node: Node, key: str) -> str:
    """An absolute path. A relative one starts at the folder of the file that it is written in."""
    if not isinstance(node.data, str) or not text(node, key).strip():
        raise mismatch(node, key, "a path")
    return os.path.normpath(os.path.join(node.home, os.path.expanduser(node.data)))


def matching(pattern: str, wanted: str) -> Check[str]:
    @described({"type": ["string", "number"], "description": wanted})
    def check(node: Node, key: str) -> str:
        if not re.fullmatch(pattern, value := text(node, key), re.DOTALL):
            raise mismatch(node, key, wanted)
        return value

    return check


def one_of(*choices: str) -> Check[str]:
    by_lower_case = {choice.lower(): choice for choice in choices}

    @described(lambda: {"enum": list(dict.fromkeys([*choices, *by_lower_case, *map(str.upper, choices)]))})
    def check(node: Node, key: str) -> str:
        if (choice := str(node.data).lower()) not in by_lower_case:
            raise mismatch(node, key, f"one of {', '.join(choices)}")
        return by_lower_case[choice]

    return check


def list_of(item: Check[T]) -> Check[list[T]]:
    """A single value counts as a list of one."""

    @described(lambda: _one_or_list(item))
    def check(node: Node, key: str) -> list[T]:
        return [item(entry, key) for entry in (node.data if isinstance(node.data, list) else [node])]

    return check


def some_of(item: Check[T]) -> Check[list[T]]:
    """At least one value. Repeats are dropped."""

    @described(lambda: _one_or_list(item, minItems=1))
    def check(node: Node, key: str) -> list[T]:
        if not (values := list_of(item)(node, key)):
            raise mismatch(node, key, "at least one value")
        return list(dict.fromkeys(values))

    return check


@described({"type": "object"})
def nodes(node: Node, key: str) -> dict[str, Node]:
    if not isinstance(node.data, dict):
        raise mismatch(node, key, "a map of keys to values")
    return node.data


def map_of(item: Check[T]) -> Check[dict[str, T]]:
    @described(lambda: {"type": "object", "additionalProperties": schema_of(item)})
    def check(node: Node, key: str) -> dict[str, T]:
        return {name: item(value, f"{key}.{name}") for name, value in nodes(node, key).items()}

    return check


def fields(
    known: Mapping[str, Check[Any]], required: Collection[str] = (), others: Check[Any] | None = None
) -> Check[dict[str, Any]]:
    """A map with fixed keys. A misspelt option is an error, since ignoring it would change the numbers."""

    def schema() -> Schema:
        properties = {name: schema_of(each) for name, each in known.items()}
        rest = schema_of(others) if others else False
        return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": rest}

    @described(schema)
    def check(node: Node, key: str) -> dict[str, Any]:
        result = {}
        for written, value in nodes(node, key).items():
            name = written.lower() if written.lower() in known else written
            if (check_value := known.get(name, others)) is None:
                hint = suggestion(name, known) or f"; it takes {', '.join(known)}"
                raise InputError(f"`{key}` has no option {name!r}{hint}", value.where)
            if value.data is not None:
                result[name] = check_value(value, f"{key}.{name}")
        for name in required:
            if name not in result:
                raise InputError(f"`{key}` needs `{name}`", node.where)
        return result

    return check


def like(*forms: Check[Any]) -> Callable[[Check[T]], Check[T]]:
    """Describe a check that takes what any of these do."""
    return described(lambda: {"anyOf": [each for form in forms for each in schema_of(form)["anyOf"][:-2]]})
