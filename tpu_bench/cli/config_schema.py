"""A JSON Schema of `config.yaml`, for editors. It is made from the checks that read a config."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tpu_bench.backends.command.spec import COMMANDS
from tpu_bench.data import PREPROCESSORS, input_check
from tpu_bench.harness import HARNESSES
from tpu_bench.load.config import key_checks, options_check
from tpu_bench.load.protocols import PROTOCOLS
from tpu_bench.tree import checks, keys
from tpu_bench.tree.checks import Check, Schema, schema_of
from tpu_bench.tree.targets import Targets


def config_schema() -> Schema:
    """Any other key is a user's variable, so only the options inside ours can be found misspelt."""
    known = {name: key.check for name, key in keys.KEYS.items()} | key_checks() | {"commands": COMMANDS}
    known["model"] = keys.PORTABLE["model"].check
    schemas = {name: schema_of(check) for name, check in known.items()}
    schemas |= {
        "input": _chosen_by("preprocess", {x: input_check(PREPROCESSORS.get(x)) for x in PREPROCESSORS.names()}),
        "harness": _chosen_by("type", {name: _harness_check(name) for name in HARNESSES.names()}),
        "plugin": _suggesting(PROTOCOLS.names()),
        # A tpu-perf case has another `dataset`, and its plugins may read anything there.
        "dataset": {"anyOf": [*schemas["dataset"]["anyOf"], {"type": "object"}]},
    }
    properties = {name: {"description": _meaning(name), **schema} for name, schema in schemas.items()}
    appended = {f"+{name}": each for name, each in properties.items() if "items" in each.get("anyOf", [{}])[0]}
    targets = {target.name: {"$ref": "#", "description": "Keys for this target."} for target in Targets({}).all()}
    plugins = [
        _when("plugin", name, {"properties": {"plugin_options": schema_of(options_check(PROTOCOLS.get(name)))}})
        for name in PROTOCOLS.names()
    ]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "tpu-bench config.yaml",
        "type": ["object", "null"],
        "properties": properties | appended | targets,
        "allOf": plugins,
    }


def _meaning(name: str) -> str:
    meanings = dict.fromkeys(table[name].meaning for table in (keys.LOAD, keys.PORTABLE, keys.KEYS) if name in table)
    return re.sub(r"\[([^\]]+)\]\([^)]+\)", r"\1", " ".join(meanings))


def _harness_check(name: str) -> Check[Any]:
    """A zoo's own harness of the same name may take other options."""
    return checks.fields({"type": checks.text, **HARNESSES.get(name).options}, others=checks.anything)


def _chosen_by(option: str, forms: Mapping[str, Check[Any]]) -> Schema:
    cases = [_when(option, name, schema_of(check)) for name, check in forms.items()]
    chosen = {"type": "object", "properties": {option: _suggesting(forms)}, "required": [option], "allOf": cases}
    return {"anyOf": [chosen, checks.VARIABLE, {"type": "null"}]}


def _when(option: str, value: str, schema: Schema) -> Schema:
    return {"if": {"type": "object", "properties": {option: {"const": value}}, "required": [option]}, "then": schema}


def _suggesting(names: Iterable[str]) -> Schema:
    return {"anyOf": [{"enum": list(names)}, {"type": "string"}]}
