"""Checks for config values. Each takes an expanded Node and its key, and returns plain data or raises."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from tpu_bench.errors import InputError, suggestion
from tpu_bench.tree.loader import Node

T = TypeVar("T")
Check = Callable[[Node, str], T]


def mismatch(node: Node, key: str, wanted: str) -> InputError:
    kinds = {dict: "a map", type(None): "empty"}
    found = kinds.get(type(node.data)) or repr(node.plain())
    return InputError(f"`{key}` must be {wanted}, not {found[:60]}", node.where)


def anything(node: Node, key: str) -> Any:
    return node.plain()


def text(node: Node, key: str) -> str:
    if isinstance(node.data, bool) or not isinstance(node.data, (str, int, float)) or "\0" in str(node.data):
        raise mismatch(node, key, "text")
    return str(node.data)


def word(node: Node, key: str) -> str:
    """Text for another program, to which `true` is a word like any other."""
    return str(node.data).lower() if isinstance(node.data, bool) else text(node, key)


def flag(node: Node, key: str) -> bool:
    answer = str(node.data).lower()
    if answer not in ("true", "false", "yes", "no", "1", "0"):
        raise mismatch(node, key, "true or false")
    return answer in ("true", "yes", "1")


def number(node: Node, key: str) -> float:
    """Text is accepted too: YAML reads `1e3` as text, and so does `$(env:N)`."""
    try:
        if not isinstance(node.data, bool) and math.isfinite(value := float(node.data)):
            return value
    except (TypeError, ValueError, OverflowError):
        pass
    raise mismatch(node, key, "a number")


def positive(node: Node, key: str) -> float:
    if (value := number(node, key)) <= 0:
        raise mismatch(node, key, "above 0")
    return value


def not_negative(node: Node, key: str) -> float:
    if (value := number(node, key)) < 0:
        raise mismatch(node, key, "0 or more")
    return value


def whole(minimum: int, maximum: int = 10**12) -> Check[int]:
    def check(node: Node, key: str) -> int:
        if not re.fullmatch(r"-?[0-9]{1,18}(\.0+)?", str(node.data)):
            raise mismatch(node, key, "a whole number")
        if not minimum <= (value := int(float(node.data))) <= maximum:
            raise mismatch(node, key, f"{minimum} or more" if value < minimum else f"at most {maximum:,}")
        return value

    return check


count = whole(1)


def path(node: Node, key: str) -> str:
    """An absolute path. A relative one starts at the folder of the file that it is written in."""
    if not isinstance(node.data, str) or not text(node, key).strip():
        raise mismatch(node, key, "a path")
    return os.path.normpath(os.path.join(node.home, os.path.expanduser(node.data)))


def matching(pattern: str, wanted: str) -> Check[str]:
    def check(node: Node, key: str) -> str:
        if not re.fullmatch(pattern, value := text(node, key), re.DOTALL):
            raise mismatch(node, key, wanted)
        return value

    return check


def one_of(*choices: str) -> Check[str]:
    by_lower_case = {choice.lower(): choice for choice in choices}

    def check(node: Node, key: str) -> str:
        if (choice := str(node.data).lower()) not in by_lower_case:
            raise mismatch(node, key, f"one of {', '.join(choices)}")
        return by_lower_case[choice]

    return check


def list_of(item: Check[T]) -> Check[list[T]]:
    """A single value counts as a list of one."""

    def check(node: Node, key: str) -> list[T]:
        return [item(entry, key) for entry in (node.data if isinstance(node.data, list) else [node])]

    return check


def some_of(item: Check[T]) -> Check[list[T]]:
    """At least one value. Repeats are dropped."""

    def check(node: Node, key: str) -> list[T]:
        if not (values := list_of(item)(node, key)):
            raise mismatch(node, key, "at least one value")
        return list(dict.fromkeys(values))

    return check


def nodes(node: Node, key: str) -> dict[str, Node]:
    if not isinstance(node.data, dict):
        raise mismatch(node, key, "a map of keys to values")
    return node.data


def map_of(item: Check[T]) -> Check[dict[str, T]]:
    def check(node: Node, key: str) -> dict[str, T]:
        return {name: item(value, f"{key}.{name}") for name, value in nodes(node, key).items()}

    return check


def fields(
    known: Mapping[str, Check[Any]], required: Collection[str] = (), others: Check[Any] | None = None
) -> Check[dict[str, Any]]:
    """A map with fixed keys. A misspelt option is an error, since ignoring it would change the numbers."""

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
