"""Turns a case's file into its merged Config, for one target."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from tpu_bench.errors import InputError
from tpu_bench.tree import keys
from tpu_bench.tree.case import Config
from tpu_bench.tree.config_file import ConfigFile
from tpu_bench.tree.discovery import CaseFile
from tpu_bench.tree.keys import Kind
from tpu_bench.tree.loader import Node
from tpu_bench.tree.merging import Settings, merge_files, override
from tpu_bench.tree.targets import CPU, DEFAULT_CHIP, Target
from tpu_bench.tree.zoo import Zoo

# The outdir's own folders, which no workdir may take.
RESERVED_NAMES = ("logs", "runs")


class Resolver:
    def __init__(self, zoo: Zoo, targets: Sequence[str], devices: Sequence[int], num_core: int) -> None:
        self._zoo = zoo
        self.given_targets = list({target.name: target for target in map(zoo.targets.get, targets)}.values())
        self._presets = zoo.presets | {"devices": tuple(devices), "num_core": num_core}
        data_dir = {"data_dir": Node(str(zoo.data_dir), zoo.file.path)}
        self._root_variables = cache(lambda target: data_dir | merge_files([zoo.file], target))

    def targets_for(self, file: CaseFile) -> list[Target]:
        default = self._zoo.default_target
        if not file.family.is_tpu_perf:
            return self._within_runs_on(file, self.given_targets or [default or self._zoo.targets.get(CPU)])
        if self.given_targets:
            return [target for target in self.given_targets if target.takes_tpu_perf_cases]
        return [default if default and default.takes_tpu_perf_cases else self._zoo.targets.get(DEFAULT_CHIP)]

    def _within_runs_on(self, file: CaseFile, targets: list[Target]) -> list[Target]:
        files = self._zoo.file, *file.groups, file.file
        if not self._zoo.overrides and not any("runs_on" in each.settings for each in files):
            return targets  # a fast path with the same result
        config = self.config(file, targets[0])
        allowed = [self._zoo.targets.get(name, config.where("runs_on")) for name in config.get("runs_on", [])]
        chosen = [target for target in targets if not allowed or target in allowed]
        return chosen if chosen or self.given_targets else allowed[:1]

    def config(self, file: CaseFile, target: Target) -> Config:
        root = self._zoo.file
        chain = [*file.groups, file.file]
        for config_file in chain:
            if config_file.error:
                raise config_file.error
        if not file.family.is_tpu_perf and file.file is not root:
            chain.insert(0, root)
        settings = merge_files(chain, target.name)
        if "name" in settings and settings["name"].file == root.path != file.file.path:
            del settings["name"]  # the zoo's own name
        settings = _overridden(settings, self._zoo.overrides)
        variables = _users_variables(settings, chain, file.family.is_tpu_perf)
        presets = self._presets | {"target": target.name}
        root_variables, known_targets = self._root_variables(target.name), self._zoo.targets.lower_case_names
        if toolchain := self._zoo.toolchain:
            # A portable case's `export` makes the model, which is the same for every toolchain.
            python = {"python": toolchain.python} if toolchain.python and file.family is not Kind.PORTABLE else {}
            defaults = {key: Node(text, root.path) for key, text in {"toolchain": toolchain.name, **python}.items()}
            root_variables = defaults | root_variables
        return Config(file.file.path, settings, root_variables, presets, variables, known_targets, toolchain=toolchain)

    def names(self, file: CaseFile) -> set[str]:
        """Return the names that a file goes by, as far as they can be told."""
        names = set()
        targets = []
        with suppress(InputError):
            targets = self.targets_for(file) or [self._zoo.targets.get(CPU)]
        for target in targets:
            with suppress(InputError):
                config = self.config(file, target)
                names |= {name_of(as_kind(config, kind)) for kind in file.kinds(config.settings)}
        return names or {file.file.apparent_name}


def as_kind(config: Config, kind: Kind) -> Config:
    """TPU-MLIR takes a chip's name in lower case."""
    if kind is not Kind.MLIR:
        return config
    return replace(config, presets={**config.presets, "target": config.presets["target"].lower()})


def name_of(config: Config) -> str:
    name: str = config.get("name") or os.path.basename(os.path.dirname(config.file))
    if name in RESERVED_NAMES:
        raise InputError(f"the name {name!r} is taken by a folder of the outdir; choose another", config.where("name"))
    return name


def _overridden(settings: Settings, overrides: Sequence[tuple[str, Node]]) -> Settings:
    downloads = settings["downloads"].data if "downloads" in settings else None
    names = downloads if isinstance(downloads, dict) else {}
    given = {key.removeprefix("+") for key, _ in overrides}
    if "shapes" in given and "gops" not in given:
        settings.pop("gops", None)  # it was counted for the other shapes
    return override(settings, [(f"downloads.{key}" if key in names else key, value) for key, value in overrides])


def _users_variables(settings: Settings, files: Sequence[ConfigFile], is_tpu_perf: bool) -> frozenset[str]:
    names = (keys.NEW_TO_TPU_PERF if is_tpu_perf else keys.NEW_SINCE_FIRST_RELEASE).intersection(settings)
    if is_tpu_perf and "input" in settings and not isinstance(settings["input"].data, dict):
        names |= {"input"}
    return frozenset(name for name in names if any(f"$({name})" in file.text for file in files))
