"""Imports run one way."""

import ast
from graphlib import TopologicalSorter

from support import PROJECT

# Each may import those after it.
LAYERS = [
    *("__main__", "cli", "worker", "report", "schema", "starters", "stages", "compat", "harness", "load", "backends"),
    *("data", "training", "plan", "results", "engine", "tree"),
    *("registry", "monitoring", "machine", "redaction", "delimited", "numerals", "files", "errors", "__init__"),
]
GROUND = {"tree", "engine", "results"}


def imports():
    files = {
        ".".join(file.relative_to(PROJECT).with_suffix("").parts): file for file in PROJECT.glob("tpu_bench/**/*.py")
    }
    files = {name.removesuffix(".__init__"): file for name, file in files.items()}
    for name, file in files.items():
        nodes = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
        named = {(node.module, f"{node.module}.{alias.name}") for node in nodes for alias in node.names}
        yield name, {inner if inner in files else module for module, inner in named if module in files} - {name}


def layer(module):
    return [*module.split("."), "__init__"][1]


def test_no_module_is_in_a_cycle_or_imports_upwards():
    graph = dict(imports())
    assert len(list(TopologicalSorter(graph).static_order())) > 200
    pairs = {(layer(name), layer(other)) for name, others in graph.items() for other in others}
    assert {(a, b) for a, b in pairs if LAYERS.index(a) > LAYERS.index(b)} == set()
    assert {(a, b) for a, b in pairs if a != b and {a, b} <= GROUND} == set()
