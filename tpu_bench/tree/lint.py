"""Warnings about configs that load, but may not mean what their author thinks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from tpu_bench.errors import Location, short_path, suggestion, warn
from tpu_bench.tree import keys
from tpu_bench.tree.case import Config
from tpu_bench.tree.config_file import ConfigFile, targets_in
from tpu_bench.tree.keys import Kind
from tpu_bench.tree.merging import merge_files


@lru_cache(maxsize=4096)
def _near_key(key: str) -> str:
    return suggestion(key, keys.KEYS, cutoff=0.8)


def warn_about_keys(config: Config, kind: Kind, files: Sequence[ConfigFile], targets: frozenset[str]) -> None:
    """`files` are all that the case draws on, itself last."""
    for file in files:
        for key, where in file.repeated:
            warn(f"`{key}` is repeated; this last one wins", where)
    for key, node in config.settings.items():
        if key in keys.KEYS or any(f"$({key})" in file.text for file in files if key not in keys.PRESETS):
            continue
        if key in keys.PRESETS:
            warn(f"`{key}` is set by tpu-bench, so this value is not used", node.where)
        elif not targets.isdisjoint(targets_in(key)):
            continue
        elif hint := _near_key(key) or (isinstance(node.data, dict) and suggestion(key, targets, cutoff=0.8)):
            warn(f"nothing reads `{key}`{hint}", node.where)
        elif kind is Kind.PORTABLE and node.file == config.file:
            warn(f"nothing reads `{key}`: it is neither a known key nor used as $({key})", node.where)
    if kind is Kind.PORTABLE and isinstance(config.get("gops"), float) and len(config.get("shapes", [])) > 1:
        warn("one `gops` stands for all shapes; give a list, or leave it out to have it counted", config.where("gops"))


def warn_about_groups(case: ConfigFile, groups: Sequence[ConfigFile], target: str) -> None:
    """tpu-perf read the nearest group alone, and let it override the case."""
    ours = merge_files([*groups, case], target)
    theirs = merge_files([case, groups[-1]], target)
    for key, node in ours.items():
        if key not in theirs:
            warn(f"`{key}` now applies to {short_path(case.path)}; tpu-perf did not read this group", node.where)
        elif node.plain() != theirs[key].plain():
            warn(f"this `{key}` wins, but tpu-perf used the one at {theirs[key].where}", node.where)


def warn_about_stray(file: ConfigFile) -> None:
    """A case whose one defining key is misspelt would otherwise vanish from `--full` without a word."""
    if not file.has_conventional_name:
        return
    for key, node in file.settings.items():
        if hint := suggestion(key, keys.CASE_KEYS, cutoff=0.7):
            warn(f"passed over, since no key makes it a case; for `{key}`{hint[1:]}", node.where)
            return
    if "name" in file.settings and not file.settings.keys().isdisjoint({"shapes", "gops", "precisions", "harness"}):
        warn("passed over, since no key makes it a case; a portable case needs `onnx`", Location(file.path))


def warn_about_group(group: ConfigFile) -> None:
    name = group.settings.get("name")
    if name and "$(" not in str(name.data) and not keys.CASE_KEYS.isdisjoint(group.settings):
        message = "this file is shared with the cases below it, and is no case itself; to run it, name it X.config.yaml"
        warn(message, name.where)
