"""The `tree` and `config` that a plugin is handed. They travel to its step as plain data."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tpu_bench.engine.step import StepArgs
from tpu_bench.errors import InputError
from tpu_bench.tree import Case
from tpu_bench.tree.loader import Node
from tpu_bench.tree.templates import Expansion, Splice

_WHOLE_NUMBER = re.compile("0|-?[1-9][0-9]{0,17}")
_ZOO_PRESETS = ("root", "outdir", "target", "devices")


class Snapshot(NamedTuple):
    config: dict[str, Any]
    global_config: dict[str, Any]


class PreprocessArgs(StepArgs):
    key: str
    packages: list[str]
    sources: list[str]  # the files and folders that the result depends on
    snapshot: Snapshot


def snapshot(case: Case) -> Snapshot:
    """Values stay unexpanded, as plugins expect."""
    home = os.path.dirname(case.file)

    def plain(node: Node) -> Any:
        if isinstance(data := node.data, list):
            has_splice = any(isinstance(item, Splice) for item in data)
            return case.expand(node).plain() if has_splice else list(map(plain, data))
        if isinstance(data, dict):
            return {key: plain(value) for key, value in data.items()}
        return data.replace("$(home)", node.home) if isinstance(data, str) and node.home != home else data

    presets = {key: value for key, value in case.presets.items() if not isinstance(value, InputError)}
    config = {key: plain(node) for key, node in case.settings.items()} | presets | {"home": home}
    config |= {"gops": case.gops} if case.gops is not None else {}
    config |= {"shape": case.shape[0] if len(case.shape) == 1 else case.shape} if case.shape else {}
    zoo = {key: plain(node) for key, node in case.root_variables.items()} | {key: presets[key] for key in _ZOO_PRESETS}
    return Snapshot(config, zoo | {"data_dir": str(case.data_dir), "workdir": presets["outdir"]})


def with_number_keys(data: Any) -> Any:
    """JSON has only text keys, but a plugin expects `{0: cat}` as YAML reads it."""
    if isinstance(data, dict):
        return {int(key) if _WHOLE_NUMBER.fullmatch(key) else key: with_number_keys(item) for key, item in data.items()}
    return list(map(with_number_keys, data)) if isinstance(data, list) else data


class Tree:
    def __init__(self, global_config: dict[str, Any]) -> None:
        self.global_config: dict[str, Any] = with_number_keys(global_config)
        self.root: str = global_config["root"]

    def expand_variables(self, config: Mapping[str, Any], value: Any) -> Any:
        file = os.path.join(config.get("home", self.root), "config.yaml")

        def node(data: Any) -> Node:
            if isinstance(data, list):
                return Node(list(map(node, data)), file)
            return Node({key: node(item) for key, item in data.items()} if isinstance(data, dict) else data, file)

        if isinstance(value, str) and "$(" not in value:
            return value
        variables = {str(key): node(data) for key, data in {**self.global_config, **config}.items()}
        return Expansion({}, variables).expand(node(value)).plain()

    expand_all_variables = expand_variables
