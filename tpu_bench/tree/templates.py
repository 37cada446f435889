"""Expansion of `$(name)`, `$(env:NAME:-default)` and `$$(literal)`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from tpu_bench.errors import InputError, Location, suggestion
from tpu_bench.tree.loader import MAX_VALUES, Node

MAX_EXPANSION_DEPTH = 100
MAX_EXPANDED_CHARACTERS = 4_000_000

_REFERENCE = re.compile(
    r"""\$(?:
        (?P<escape>\$\()
      | \(env:(?P<env>\w+)(?::-(?P<default>(?:[^()]|\([^()]*\))*))?\)
      | \((?P<name>[\w.-]+)\)
    )""",
    re.VERBOSE | re.ASCII,
)
_NAME = re.compile(r"\$\(([\w.-]+)\)", re.ASCII)


def mentioned_names(text: str) -> set[str]:
    return set(_NAME.findall(text))


class Splice(Node):
    """A `$(name)` that `+key` put in a list. If it names a list, it stands for that list's items."""

    __slots__ = ()


class Expansion:
    """Expands one value. Presets are literal; variables are expanded in their turn."""

    def __init__(self, presets: Mapping[str, Any], *scopes: Mapping[str, Node], env: Mapping[str, str] = {}) -> None:
        self._presets, self._env = presets, env  # that wins over our own environment
        self._scopes = scopes  # the first that has a name wins
        self._chain: list[str] = []
        self._values = self._characters = 0

    def expand(self, node: Node, depth: int = 0) -> Node:
        data = node.data
        self._values += 1
        if depth > MAX_EXPANSION_DEPTH:
            raise InputError(f"variables are nested deeper than the limit of {MAX_EXPANSION_DEPTH}", node.where)
        if self._values > MAX_VALUES:
            raise InputError(f"variables expand past the limit of {MAX_VALUES:,} values", node.where)
        if isinstance(data, str):
            self._count_characters(len(data), node)
            return self._expand_text(node, depth) if "$(" in data else node
        if isinstance(data, list):
            items: list[Node] = []
            for item in data:
                value = self.expand(item, depth + 1)
                items += value.data if isinstance(item, Splice) and isinstance(value.data, list) else [value]
            return node.holding(items)
        if isinstance(data, dict):
            return node.holding({key: self.expand(value, depth + 1) for key, value in data.items()})
        return node

    def _expand_text(self, node: Node, depth: int) -> Node:
        if whole := _REFERENCE.fullmatch(node.data):
            return self._resolve(whole, node, depth)
        origin = node

        def substitute(match: re.Match[str]) -> str:
            nonlocal origin
            if isinstance(preset := self._presets.get(match["name"]), str):  # the usual case
                self._count_characters(len(preset), node)
                return preset
            value = self._resolve(match, node, depth)
            if value.data is None:
                raise InputError(f'{match[0]} has no value; write "" for empty text', _place_of(match[0], node))
            if match.start() == 0:
                origin = value  # a relative path belongs to the place where its start was written
            text = value.data if isinstance(value.data, str) else str(value.plain())
            self._count_characters(len(text), node)
            return text

        text = _REFERENCE.sub(substitute, node.data)
        return origin.holding(text)

    def _resolve(self, match: re.Match[str], node: Node, depth: int) -> Node:
        if name := match["name"]:
            return self._variable(name, node, depth)
        if match["escape"]:
            return node.holding("$(")
        value = self._env.get(match["env"], os.environ.get(match["env"]))
        if match["default"] is not None and not value:
            return self.expand(node.holding(match["default"]), depth + 1)
        if value is None:
            message = f"the environment variable {match['env']} is not set; set it, or add `:-default`"
            raise InputError(message, _place_of(match[0], node))
        return node.holding(value)

    def _variable(self, name: str, node: Node, depth: int) -> Node:
        if name == "home":
            return node.holding(node.home)
        if name in self._presets:
            if isinstance(value := self._presets[name], InputError):
                raise value
            return node.holding([node.holding(item) for item in value] if isinstance(value, tuple) else value)
        reference = f"$({name})"
        if name in self._chain:
            cycle = " -> ".join([*self._chain[self._chain.index(name) :], name])
            raise InputError(f"variables refer to each other in a cycle: {cycle}", _place_of(reference, node))
        if (variable := next((scope[name] for scope in self._scopes if name in scope), None)) is None:
            if "-" in name or "." in name:  # a program, as in $(llvm-config)
                return node.holding(reference)
            hint = suggestion(name, ["home", *self._presets, *(known for scope in self._scopes for known in scope)])
            hint = hint or f"; define it, or write ${reference} to leave it for the shell"
            raise InputError(f"unknown variable {reference}{hint}", _place_of(reference, node))
        self._chain.append(name)
        expanded = self.expand(variable, depth + 1)
        self._chain.pop()
        return expanded

    def _count_characters(self, characters: int, node: Node) -> None:
        self._characters += characters
        if self._characters > MAX_EXPANDED_CHARACTERS:
            raise InputError(f"variables expand past the limit of {MAX_EXPANDED_CHARACTERS:,} characters", node.where)


def _place_of(reference: str, node: Node) -> Location:
    """Return the very line of a reference, since one value often spans many."""
    try:
        with open(node.file, errors="replace") as file:
            lines = (number for number, line in enumerate(file, 1) if number >= node.line and reference in line)
            return Location(node.file, next(lines, node.line))
    except OSError:
        return node.where
