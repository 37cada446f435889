"""The `tree` and `config` that a plugin is handed. They travel to its step as plain data."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from tpu_bench.errors import InputError
from tpu_bench.tree import Case
from tpu_bench.tree.loader import Node
from tpu_bench.tree.templates import Expansion, Splice

_WHOLE_NUMBER = re.compile("0|-?[1-9][0-9]{0,17}")
_ZOO_PRESETS = ("root", "outdir", "target", "devices")


def snapshot(case: Case) -> dict[str, Any]:
    """Values stay unexpanded, as plugins expect."""
    home = os.path.dirname(case.file)

    def plain(node: Node) -> Any:
        if isinstance(node.data, list):
            return (
                case.expand(node).plain()
                if any(isinstance(item, Splice) for item in node.data)
                else list(map(plain, node.data))
            )
        if isinstance(node.data, dict):
            return {key: plain(value) for key, value in node.data.items()}
        return (
            node.data.replace("$(home)", node.home) if isinstance(node.data, str) and node.home != home else node.data
        )

    presets = {key: value for key, value in case.presets.items() if not isinstance(value, InputError)}
    config = {key: plain(node) for key, node in case.settings.items()} | presets | {"home": home}
    config |= {"gops": case.gops} if case.gops is not None else {}
    config |= {"shape": case.shape[0] if len(case.shape) == 1 else case.shape} if case.shape else {}
    zoo = {key: plain(node) for key, node in case.root_variables.items()} | {key: presets[key] for key in _ZOO_PRESETS}
    return {"config": config, "global_config": zoo | {"data_dir": str(case.data_dir), "workdir": presets["outdir"]}}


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
