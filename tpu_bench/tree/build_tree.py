"""Applies a selection to a zoo, and yields Cases."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from tpu_bench.errors import InputError, Location, counted, log, note, short_path, suggestion, warn
from tpu_bench.tree import keys, lint
from tpu_bench.tree.case import Case, Config, cases_of
from tpu_bench.tree.config_file import ConfigFile
from tpu_bench.tree.discovery import CaseFile, discover
from tpu_bench.tree.keys import Kind
from tpu_bench.tree.loader import Node
from tpu_bench.tree.merging import Settings, merge_files, override
from tpu_bench.tree.selection import Index, Pattern, Selection, read_list
from tpu_bench.tree.targets import CPU, DEFAULT_CHIP, Target
from tpu_bench.tree.templates import mentioned_names
from tpu_bench.tree.zoo import Zoo

MAX_MISSES_SHOWN = 20
# The outdir's own folders, which no workdir may take.
_RESERVED_NAMES = ("logs", "runs")


@dataclass
class Selected:
    cases: list[Case] = field(default_factory=list)
    broken: dict[str, InputError] = field(default_factory=dict)  # by config file
    passed_over: Counter[str] = field(default_factory=Counter)  # by reason


class BuildTree:
    def __init__(self, zoo: Zoo, targets: Sequence[str] = (), devices: Sequence[int] = (0,), num_core: int = 1) -> None:
        self.zoo = zoo
        self._targets = list({target.name: target for target in map(zoo.targets.get, targets)}.values())
        self._presets = zoo.presets | {"devices": tuple(devices), "num_core": num_core}
        self._target_names = frozenset(target.name.lower() for target in zoo.targets.all())
        self._found = discover(zoo.file, (zoo.outdir, zoo.data_dir), self._target_names)
        data_dir = {"data_dir": Node(str(zoo.data_dir), zoo.file.path)}
        self._root_variables = {
            target.name: data_dir | merge_files([zoo.file], target.name) for target in zoo.targets.all()
        }

    def select(self, selection: Selection) -> Selected:
        """Raises for a selection that is wrong or empty. A broken case is only listed, so the others can go on."""
        files = self._choose_files(selection)
        self._check_overrides()
        selected = Selected()
        tags: set[str] = set()
        for file in files:
            try:
                selected.cases += list(self._cases_in(file, selection, selected.passed_over, tags))
            except InputError as error:
                selected.broken[file.file.path] = error
        for tag in selection.with_tags:
            if tag.lower() not in tags and not selected.broken:
                raise InputError(f"no selected case has the tag {tag!r}{suggestion(tag, tags)}")
        _drop_clashes(selected)

        reasons = ", ".join(f"{counted(number, 'case')} {why}" for why, number in selected.passed_over.items())
        if not selected.cases and not selected.broken:
            raise InputError(f"nothing is selected: passed over {reasons}" if reasons else "nothing is selected")
        if reasons:
            note(f"passed over {reasons}")
        return selected

    def names(self) -> list[tuple[str, str]]:
        """Return each case file's path, with each name that it goes by."""
        return [(case.file.path, name) for case in self._found.cases for name in self._names(case)]

    def _choose_files(self, selection: Selection) -> list[CaseFile]:
        by_path = {case.file.path: case for case in self._found.cases}
        patterns = self._patterns(selection)
        if not patterns or not by_path:
            for stray in self._found.strays:
                lint.warn_about_stray(stray)
        if not by_path:
            message = "this is taken as the zoo's root, but no case is below it; see `tpu-bench init`, or give --root"
            raise InputError(message, Location(self.zoo.file.path))
        if not patterns and not selection.exclude:
            return list(by_path.values())

        index = Index(self.zoo.root, self.names())
        matches = [(pattern, index.find(pattern)) for pattern in patterns]
        if missing := [pattern for pattern, found in matches if not found]:
            self._report_missing(index, missing, selection.ignore_missing)
        chosen = dict.fromkeys([path for _, found in matches for path in found] if patterns else by_path)
        for pattern in (Pattern(text, Location("--exclude"), Path.cwd()) for text in selection.exclude):
            if not (excluded := index.find(pattern)):
                warn(index.miss(pattern).message, pattern.where)
            for path in excluded:
                chosen.pop(path, None)
        return [by_path[path] for path in chosen]

    def _patterns(self, selection: Selection) -> list[Pattern]:
        """Return no pattern for the whole zoo."""
        if selection.full:
            return []
        if selection.models:
            if not all(model.strip() for model in selection.models):
                raise InputError("a model's name is empty")
            return [Pattern(model, typed_in=Path.cwd()) for model in selection.models]
        if selection.list_file is not None:
            return read_list(selection.list_file, self.zoo.root)
        return self.zoo.default_cases

    def _report_missing(self, index: Index, missing: list[Pattern], ignore: bool) -> None:
        for stray in self._found.strays:
            lint.warn_about_stray(stray)
        misses = [index.miss(pattern) for pattern in missing[:MAX_MISSES_SHOWN]]
        if len(missing) > len(misses):
            misses.append(InputError(f"{len(missing) - len(misses):,} more entries match no case"))
        for miss in misses if ignore else misses[:-1]:
            if ignore:
                warn(miss.message, miss.where)
            else:
                log.error("%s", miss.diagnostic())
        if not ignore:
            raise misses[-1]

    def _check_overrides(self) -> None:
        """A misspelt `--set` would otherwise measure the wrong thing without a word."""
        if not self.zoo.overrides:
            return
        files = {file.path: file for case in self._found.cases for file in (self.zoo.file, *case.groups, case.file)}
        known = set(keys.KEYS).union(*(file.mentions() | file.settings.keys() for file in files.values()))
        known |= {name for _, value in self.zoo.overrides for name in mentioned_names(str(value.plain()))}
        for key, value in self.zoo.overrides:
            if key not in known and (name := key.removeprefix("+").partition(".")[0]) not in known:
                raise InputError(f"no config sets or uses `{name}`{suggestion(name, known)}", value.where)

    def _targets_for(self, file: CaseFile) -> list[Target]:
        default = self.zoo.default_target
        if _is_portable(file):
            return self._targets or [default or self.zoo.targets.get(CPU)]
        if self._targets:
            return [target for target in self._targets if target.takes_tpu_perf_cases]
        return [default if default and default.takes_tpu_perf_cases else self.zoo.targets.get(DEFAULT_CHIP)]

    def _config(self, file: CaseFile, target: Target, mlir: bool = False) -> Config:
        chain = [*file.groups, file.file]
        for config_file in chain:
            if config_file.error:
                raise config_file.error
        if _is_portable(file) and file.file is not self.zoo.file:
            chain.insert(0, self.zoo.file)
        settings = merge_files(chain, target.name)
        if "name" in settings and settings["name"].file == self.zoo.file.path != file.file.path:
            del settings["name"]  # the zoo's own name
        presets = self._presets | {"target": target.name.lower() if mlir else target.name}
        settings = override(settings, self.zoo.overrides)
        variables = frozenset() if _is_portable(file) else _users_variables(settings, chain)
        return Config(file.file.path, settings, self._root_variables[target.name], presets, variables)

    def _names(self, file: CaseFile) -> set[str]:
        names = set()
        for target in self._targets_for(file):
            with suppress(InputError):
                names.add(_name(self._config(file, target, mlir=not file.case_keys.isdisjoint(_MLIR_KEYS))))
        return names or {file.file.written_name or os.path.basename(file.file.folder)}

    def _cases_in(
        self, file: CaseFile, selection: Selection, passed_over: Counter[str], seen_tags: set[str]
    ) -> Iterator[Case]:
        if selection.model_name is not None and selection.model_name not in self._names(file):
            passed_over[f"not named {selection.model_name}"] += 1
            return
        if not (targets := self._targets_for(file)):
            passed_over["for SOPHGO chips only"] += 1
        for target in targets:
            config = self._config(file, target)
            if config.get("ignore", False):
                passed_over["with `ignore: true`"] += 1
                continue
            kinds = [kind for kind in keys.kinds_of(config.settings) if (kind is Kind.PORTABLE) == _is_portable(file)]
            kind = next((kind for kind in kinds if _is_wanted(kind, selection.mlir)), None)
            if kind is None:
                passed_over[_WHY_NOT_WANTED[kinds[0]] if kinds else f"with nothing for {target.name}"] += 1
                continue
            if kind is not Kind.PORTABLE and len(self._targets) > 1:
                raise InputError(
                    "a tpu-perf case takes one --target at a time: its workdir has room for one", Location(config.file)
                )
            if kind is Kind.MLIR:
                config = replace(config, presets={**config.presets, "target": target.name.lower()})
            if selection.with_tags or selection.without_tags:
                seen_tags |= (tags := {tag.lower() for tag in config.get("tags", [])})
                if not _has_wanted_tags(tags, selection):
                    passed_over["by their tags"] += 1
                    continue
            self._warn(file, config, kind, target)
            yield from cases_of(config, kind, _name(config), target, self.zoo.data_dir, self._found.plugins)

    def _warn(self, file: CaseFile, config: Config, kind: Kind, target: Target) -> None:
        lint.warn_about_keys(config, kind, [self.zoo.file, *file.groups, file.file], self._target_names)
        for group in file.groups:
            lint.warn_about_group(group)
        if file.groups and kind is not Kind.PORTABLE:
            lint.warn_about_groups(file.file, file.groups, target.name)


_MLIR_KEYS = keys.KIND_KEYS[Kind.MLIR]
_WHY_NOT_WANTED = {Kind.MLIR: "for MLIR (add --mlir)", Kind.NNTC: "for NNTC (drop --mlir)"}


def _is_portable(file: CaseFile) -> bool:
    """In a tpu-perf case, `onnx` is just a variable."""
    return file.case_keys.isdisjoint(keys.TPU_PERF_KEYS)


def _users_variables(settings: Settings, files: Sequence[ConfigFile]) -> frozenset[str]:
    names = keys.NEW_TO_TPU_PERF.intersection(settings)
    if "input" in settings and not isinstance(settings["input"].data, dict):
        names |= {"input"}
    return frozenset(name for name in names if any(f"$({name})" in file.text for file in files))


def _is_wanted(kind: Kind, mlir: bool | None) -> bool:
    return kind is Kind.PORTABLE or mlir is None or mlir == (kind is Kind.MLIR)


def _has_wanted_tags(tags: set[str], selection: Selection) -> bool:
    if any(tag.lower() in tags for tag in selection.without_tags):
        return False
    return not selection.with_tags or any(tag.lower() in tags for tag in selection.with_tags)


def _name(config: Config) -> str:
    name: str = config.get("name", os.path.basename(os.path.dirname(config.file)))
    if name in _RESERVED_NAMES:
        raise InputError(f"the name {name!r} is taken by a folder of the outdir; choose another", config.where("name"))
    return name


def _drop_clashes(selected: Selected) -> None:
    """Neither of two Cases with one workdir can be trusted, so both go."""
    owners: dict[tuple[str, bool], Case] = {}
    clashing = set()
    for case in selected.cases:
        key = (case.presets["workdir"], case.kind is Kind.MLIR)
        if (other := owners.setdefault(key, case)) is not case:
            clashing.add(key)
            if other.file == case.file:
                error = InputError(f"`shapes` holds {case.shape_key} twice", case.where("shapes"))
            else:
                message = f"{other.where('name')} has the same workdir, {short_path(case.workdir)}; rename one of them"
                error = InputError(message, case.where("name"))
            selected.broken[case.file] = error
    if clashing:
        selected.cases = [
            case for case in selected.cases if (case.presets["workdir"], case.kind is Kind.MLIR) not in clashing
        ]
