"""Imports run one way."""

import ast
import re
from graphlib import TopologicalSorter

from support import PROJECT

# Each may import those after it.
LAYERS = [
    *(
        "__main__",
        "cli",
        "worker",
        "pipeline",
        "stages",
        "compat",
        "report",
        "explain",
        "verdict",
        "harness",
        "load",
        "backends",
    ),
    *("data", "training", "plan", "timing", "models", "runtimes", "results", "engine", "tree"),
    *("registry", "monitoring", "system", "errors", "__init__"),
]
GROUND = {"tree", "engine", "results"}


def imports():
    files = {
        ".".join(file.relative_to(PROJECT).with_suffix("").parts): file for file in PROJECT.glob("tpu_bench/**/*.py")
    }
    files = {name.removesuffix(".__init__"): file for name, file in files.items()}
    for name, file in files.items():
        text = file.read_text()
        nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ImportFrom)]
        named = {(node.module, f"{node.module}.{alias.name}") for node in nodes for alias in node.names}
        yield name, {inner if inner in files else module for module, inner in named if module in files} - {name}


def layers_named_in_strings():
    """Steps and registries import through `module:function` strings."""
    for file in PROJECT.glob("tpu_bench/**/*.py"):
        own = file.relative_to(PROJECT / "tpu_bench").with_suffix("").parts[0]
        yield from ((own, other) for other in re.findall(r'"tpu_bench\.([a-z_]+)[.:]', file.read_text()))


def layer(module):
    return [*module.split("."), "__init__"][1]


def test_no_module_is_in_a_cycle_or_imports_upwards():
    graph = dict(imports()) | {"tpu_bench": set()}  # it loads the API only when that is asked for
    assert len(list(TopologicalSorter(graph).static_order())) > 200
    pairs = {(layer(name), layer(other)) for name, others in graph.items() for other in others}
    pairs |= set(layers_named_in_strings())
    assert {(a, b) for a, b in pairs if LAYERS.index(a) > LAYERS.index(b)} == set()
    assert {(a, b) for a, b in pairs if a != b and {a, b} <= GROUND} == set()
