"""Safe YAML loading in which every value keeps its file and line."""

from __future__ import annotations

import os
from typing import Any

import yaml

from tpu_bench.errors import InputError, Location
from tpu_bench.system.redaction import shorten

MAX_DEPTH = 32
MAX_VALUES = 100_000

_TOO_DEEP = f"values are nested deeper than the limit of {MAX_DEPTH} levels"
_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = {_TAG + name for name in ("null", "bool", "int", "float")}
_PLAIN_TAGS = {None, "!", *(_TAG + name for name in ("str", "seq", "map", "timestamp"))}


class Node:
    """A scalar, a list of Nodes or a dict of Nodes, with the place where it is written."""

    __slots__ = ("data", "file", "line")

    def __init__(self, data: Any, file: str, line: int = 0) -> None:
        self.data = data
        self.file = file
        self.line = line

    @property
    def where(self) -> Location:
        return Location(self.file, self.line)

    @property
    def home(self) -> str:
        """The folder of its file; for a value from the command line, the current folder."""
        return os.path.dirname(self.file) if os.path.isabs(self.file) else os.getcwd()

    def holding(self, data: Any) -> Node:
        return Node(data, self.file, self.line)

    def plain(self) -> Any:
        if isinstance(self.data, list):
            return [item.plain() for item in self.data]
        if isinstance(self.data, dict):
            return {key: value.plain() for key, value in self.data.items()}
        return self.data


def parse(text: str, file: str) -> tuple[Node, list[tuple[str, Location]]]:
    """Return a YAML text's one document, and the keys that it repeats."""
    try:
        builder = _Builder(text, file)
        return builder.document(), builder.repeated
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = min(mark.line + 1, text.rstrip().count("\n") + 1) if mark else 1
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and may meet its own limit first
            raise InputError(_TOO_DEEP, Location(file, line)) from None
        message = f"invalid YAML: {error.problem}"
        if error.context and error.context_mark:
            message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
        if "\t" in text.split("\n")[line - 1]:
            message += "; indent with spaces, not tabs"
        raise InputError(message, Location(file, line)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise InputError(f"invalid YAML: {error.reason}", Location(file, line)) from None


class _Builder:
    """Builds Nodes from parser events. PyYAML's own composer has no limits, and crashes on deep nesting."""

    def __init__(self, text: str, file: str) -> None:
        self._parser: Any = _Parser(text)
        self._next = self._parser.get_event
        self._file = file
        self._anchors: dict[str, Node] = {}
        self._values = 0
        self.repeated: list[tuple[str, Location]] = []

    def document(self) -> Node:
        found = Node(None, self._file, 1)
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(self._next(), 0)
                if node.data is None:
                    continue
                if found.data is not None:
                    raise InputError("a second YAML document starts here; a config holds one", node.where)
                found = node
        return found

    def _node(self, event: Any, depth: int) -> Node:
        node = Node(None, self._file, event.start_mark.line + 1)
        kind = type(event)
        if kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise InputError(f"the alias *{event.anchor} names no finished anchor above it", node.where)
            self._count_alias(self._anchors[event.anchor], depth, node)
            return self._anchors[event.anchor]
        self._count(depth, node)
        if event.tag not in _PLAIN_TAGS and not (kind is yaml.ScalarEvent and event.tag in _TYPED_TAGS):
            raise InputError(f"the tag {event.tag.replace(_TAG, '!!')} is not allowed; write a plain value", node.where)
        if kind is yaml.ScalarEvent:
            node.data = self._scalar(event, node)
        elif kind is yaml.SequenceStartEvent:
            node.data = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                node.data.append(self._node(item, depth + 1))
        else:
            node.data = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, node: Node) -> Any:
        tag = event.tag or self._parser.resolve(yaml.ScalarNode, event.value, event.implicit)
        if tag not in _TYPED_TAGS:
            return event.value
        try:
            if len(event.value) > 1000:  # reading a long number takes quadratic time
                raise ValueError
            return self._parser.yaml_constructors[tag](self._parser, yaml.ScalarNode(tag, event.value))
        except (ValueError, LookupError, OverflowError):
            message = f"{shorten(event.value, 40)!r} is not a valid {tag.removeprefix(_TAG)}"
            raise InputError(message, node.where) from None

    def _mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while type(key := self._next()) is not yaml.MappingEndEvent:
            line = key.start_mark.line + 1
            if type(key) is not yaml.ScalarEvent or key.tag not in _PLAIN_TAGS:
                raise InputError("a key must be plain text", Location(self._file, line))
            value = self._node(self._next(), depth)
            if key.value == "<<":
                for source in value.data if isinstance(value.data, list) else [value]:
                    if not isinstance(source.data, dict):
                        raise InputError("`<<` merges maps only", Location(self._file, line))
                    merged = source.data | merged
                continue
            if key.value in own:
                self.repeated.append((key.value, Location(self._file, line)))
            own[key.value] = Node(value.data, self._file, line)
        return merged | own if merged else own

    def _count_alias(self, target: Node, depth: int, alias: Node) -> None:
        self._count(depth, alias)
        if isinstance(target.data, (list, dict)):
            for child in target.data.values() if isinstance(target.data, dict) else target.data:
                self._count_alias(child, depth + 1, alias)

    def _count(self, depth: int, node: Node) -> None:
        self._values += 1
        if depth > MAX_DEPTH:
            raise InputError(_TOO_DEEP, node.where)
        if self._values > MAX_VALUES:
            raise InputError(f"the file exceeds the limit of {MAX_VALUES:,} values, counting aliases", node.where)
