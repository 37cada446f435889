"""Lays config files, their target sections and `--set` over one another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tpu_bench.errors import InputError, Location
from tpu_bench.tree import checks
from tpu_bench.tree.config_file import ConfigFile, targets_in
from tpu_bench.tree.loader import Node, parse
from tpu_bench.tree.templates import Splice, mentioned_names

Settings = dict[str, Node]


def merge(base: Mapping[str, Node], layer: Mapping[str, Node]) -> Settings:
    """Return `layer` over `base`: a key replaces the whole value, and `+key` appends to a list."""
    merged = {**base, **layer}
    for key in [key for key in layer if key.startswith("+")]:
        addition, earlier = merged.pop(key), merged.get(key[1:])
        merged[key[1:]] = addition.holding([*_items(earlier, key), *_items(addition, key)])
    return merged


def _items(node: Node | None, key: str) -> list[Node]:
    if node is None or node.data is None:
        return []
    if isinstance(node.data, dict):
        raise InputError(f"`{key}` appends to a list, but this is a map", node.where)
    if isinstance(node.data, str) and mentioned_names(node.data) == {node.data[2:-1]}:
        return [Splice(node.data, node.file, node.line)]
    return node.data if isinstance(node.data, list) else [node]


def merge_files(files: Iterable[ConfigFile], target: str) -> Settings:
    """Merge files from the farthest to the nearest, each followed by its sections for the target."""
    merged: Settings = {}
    target = target.lower()
    for file in files:
        merged = merge(merged, _with_expect_appended(file.settings))
        sections = [key for key in file.settings if target in key.lower() and target in targets_in(key)]
        for key in sorted(sections, key=lambda key: "/" not in key):
            if (section := file.settings[key]).data is not None:
                merged = merge(merged, _with_expect_appended(checks.nodes(section, key)))
    return merged


def _with_expect_appended(layer: Settings) -> Settings:
    """A case's `expect` must not silently replace its group's, so it always appends."""
    data = layer["expect"].data if "expect" in layer else None
    if not isinstance(data, (list, dict)) and not str(data).startswith("$("):
        return layer
    nodes = {key: layer[key] for key in ("expect", "+expect") if key in layer}
    gates = [x for key, node in nodes.items() for x in ([node] if isinstance(node.data, dict) else _items(node, key))]
    return {key: node for key, node in layer.items() if key != "expect"} | {"+expect": layer["expect"].holding(gates)}


def parse_override(assignment: str) -> tuple[str, Node]:
    """Read `KEY=VALUE`. The value is text, unless it is a YAML list, map, boolean or plainly written number."""
    key, equals, text = assignment.partition("=")
    key = key.strip()
    if not equals or not all(key.split(".")):
        raise InputError(f"--set takes KEY=VALUE, not {assignment!r}")
    origin = f"--set {key}"
    try:
        value = parse(text, origin)[0]
    except InputError as error:
        if text.startswith(("[", "{")):
            raise InputError(error.message, Location(origin)) from None
        return key, Node(text, origin)
    typed = text.startswith(("[", "{")) or text.lower() in ("true", "false") or str(value.data) == text != "None"
    return key, _without_lines(value) if typed else Node(text, origin)


def _without_lines(node: Node) -> Node:
    node.line = 0
    if isinstance(node.data, (list, dict)):
        for child in node.data.values() if isinstance(node.data, dict) else node.data:
            _without_lines(child)
    return node


def override(settings: Settings, overrides: Iterable[tuple[str, Node]]) -> Settings:
    for key, value in overrides:
        settings = _override(settings, key, value)
    return settings


def _override(settings: Settings, key: str, value: Node) -> Settings:
    """A dotted key reaches into a map."""
    outer, dot, inner = key.partition(".")
    if not dot or key in settings:
        return merge(settings, {key: value})
    earlier = settings.get(outer, value.holding({}))
    if not isinstance(earlier.data, dict):
        raise InputError(f"`{outer}` ({earlier.where}) is not written as a map; set it whole", value.where)
    return {**settings, outer: earlier.holding(_override(earlier.data, inner, value))}
