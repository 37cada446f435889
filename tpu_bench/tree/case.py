"""One model config at one shape, resolved for one target."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tpu_bench.errors import InputError, Location
from tpu_bench.system.size_names import BATCH, PAST, Sizes, sizes_text
from tpu_bench.tree import checks, keys, sources
from tpu_bench.tree.checks import Check
from tpu_bench.tree.keys import Kind
from tpu_bench.tree.loader import Node
from tpu_bench.tree.merging import Settings, merge
from tpu_bench.tree.targets import Target
from tpu_bench.tree.templates import Expansion, Splice
from tpu_bench.tree.toolchains import Toolchain
from tpu_bench.tree.values import Shape

MAX_COMBINATIONS = 100_000
_LONGEST_FILE_NAME = 255  # in bytes
# The keys whose entries multiply a case's shapes.
_SWEPT_KEYS: dict[Kind, list[tuple[str, ...]]] = {
    Kind.PORTABLE: [("batch_sizes", "precisions", "threads")],
    Kind.COMMAND: [("batch_sizes", "commands")],
    Kind.LOAD: [("batch_sizes",)],
    Kind.MLIR: [("num_core", "deploy"), ("num_core", "harness")],
    Kind.NNTC: [("fp_loops", "fp_batch_sizes"), ("int8_loops", "bmnetu_batch_sizes"), ("harness",)],
}
Axes = tuple[int | None, ...]
_DEFAULT_VARIABLES = {"python": Node(sys.executable, "tpu-bench"), "toolchain": Node("", "tpu-bench")}


@dataclass(frozen=True)
class Config:
    """Merged settings, which are expanded and checked only when they are read."""

    file: str
    settings: Settings
    root_variables: Settings
    presets: Mapping[str, Any]
    users_variables: frozenset[str]  # named like keys of ours, but not meant as them
    known_targets: frozenset[str]  # in lower case
    toolchain: Toolchain | None = field(default=None, kw_only=True)

    def __contains__(self, key: str) -> bool:
        return key in self.settings and self.settings[key].data is not None and key not in self.users_variables

    def get(self, key: str, default: Any = None, check: Check[Any] | None = None) -> Any:
        """Return a key's value, checked as the table of keys says unless another check is given."""
        if key not in self or (node := self.expand(self.settings[key])).data is None:
            return default
        return (check or keys.KEYS[key].check)(node, key)

    def get_inherited(self, key: str, default: Any = None) -> Any:
        """Return one of the few keys that a tpu-perf case inherits from the root."""
        return replace(self, settings=self.root_variables | self.settings).get(key, default)

    def expand(self, node: Node) -> Node:
        env = self.toolchain.env if self.toolchain else {}
        return Expansion(self.presets, self.settings, self.root_variables, _DEFAULT_VARIABLES, env=env).expand(node)

    def environment(self, *keys: str) -> dict[str, str]:
        """Return the variables that the toolchain and these keys set."""
        own = {name: value for key in keys for name, value in self.get(key, {}).items()}
        return {**(self.toolchain.env if self.toolchain else {}), **own}

    def where(self, key: str, *inner_keys: str) -> Location:
        """Return the place of a value, or of the nearest thing around it that is written somewhere."""
        if key not in self.settings:
            return Location(self.file)
        node = self.settings[key]
        try:
            node = self.expand(node)
        except InputError:
            return node.where
        for inner in inner_keys:
            if isinstance(node.data, dict):
                node = node.data.get(inner, node)
        return node.where


@dataclass(frozen=True)
class Case(Config):
    kind: Kind
    name: str
    target: Target
    shape: Shape | None
    gops: float | None
    data_dir: Path
    plugins: tuple[str, ...]  # the folders of the zoo's `harness` and `dataset` packages
    batch_axes: tuple[int | None, ...] | None = None  # of each input, if `batch_axis` says
    sizes: Sizes | None = None  # in place of `shape`, if `shapes` gives them by name

    @cached_property
    def workdir(self) -> Path:
        return Path(self.presets["workdir"])

    @property
    def outdir(self) -> Path:
        return Path(self.presets["outdir"])

    @property
    def root(self) -> Path:
        return Path(self.presets["root"])

    @property
    def shape_key(self) -> str:
        return shape_key(self.shape or self.sizes or ())

    @property
    def has_a_past(self) -> bool:
        """No sample fills a language model's cache, so such a Case is only timed."""
        return bool(self.sizes and self.sizes.get(PAST))

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.name, self.shape_key, self.target.name]))

    def packages(self, name: str) -> list[str]:
        """Return the zoo's plugin packages of one name."""
        return [folder for folder in self.plugins if os.path.basename(folder) == name]

    def defining(self, /, **presets: Any) -> Case:
        """Return this case with more variables, for one command."""
        return replace(self, presets={**self.presets, **presets})

    def merged_with(self, settings: Mapping[str, Node]) -> Case:
        return replace(self, settings=merge(self.settings, settings))


def shape_key(shape: Shape | Sizes) -> str:
    if not isinstance(shape, tuple):
        return sizes_text(shape).replace(":", "-")
    return "-".join("x".join(map(str, sizes)) for sizes in shape)


def cases_of(
    config: Config, kind: Kind, name: str, target: Target, data_dir: Path, plugins: tuple[str, ...]
) -> list[Case]:
    """Return one Case for each entry of `shapes`, at each of `batch_sizes`."""
    for swept in _SWEPT_KEYS[kind]:
        _limit_combinations(config, ("shapes", *swept))
    cases = []
    for entry, operations, axes in _shapes_and_gops(config, kind):
        presets = {**config.presets, "name": name}
        folder = name
        shape, sizes = (entry, None) if isinstance(entry, tuple) else (None, entry)
        if sizes:
            presets |= {"shape_key": shape_key(sizes), "batch_size": sizes[BATCH]}
            folder += f"-{presets['shape_key']}"
        if shape:
            presets["shape_key"] = shape_key(shape)
            presets["shape_param"] = ",".join(f"[{','.join(map(str, sizes))}]" for sizes in shape)
            presets |= {} if kind.is_tpu_perf or (batch := _batch(shape, axes)) is None else {"batch_size": batch}
            folder += f"-{presets['shape_key']}"
        workdir = os.path.join(presets["outdir"], _short_enough(folder))
        presets["workdir"] = workdir if kind.is_tpu_perf else os.path.join(workdir, target.name)
        settings = config.file, config.settings, config.root_variables, presets, config.users_variables
        own = kind, name, target, shape, operations, data_dir, plugins, axes, sizes
        case = Case(*(*settings, config.known_targets, *own), toolchain=config.toolchain)
        if not kind.is_tpu_perf and "downloads" in case:
            for key in case.get("downloads").keys() & {"home", *presets, *config.settings}:
                message = f"`{key}` names both a download and a variable; rename one"
                raise InputError(message, case.where("downloads", key))
            case = case.defining(**{key: str(sources.local_path(file)) for key, file in case.get("downloads").items()})
        cases.append(_with_lmdb_out(case) if "input" in case else case)
    return cases


def _short_enough(folder: str) -> str:
    """Only a name that no file system takes is changed, since scripts and earlier builds know the others."""
    if len(encoded := folder.encode(errors="surrogateescape")) <= _LONGEST_FILE_NAME:
        return folder
    return f"{encoded[:160].decode(errors='ignore')}-{hashlib.sha256(encoded).hexdigest()[:12]}"


def _limit_combinations(config: Config, swept: tuple[str, ...]) -> None:
    counts = {}
    for key in swept:
        scope = config.root_variables if key not in config.settings and "loops" in key else config.settings
        if key in scope and (count := _count_entries(config, scope[key])) > 1:
            counts[key] = count
    if (total := math.prod(counts.values())) > MAX_COMBINATIONS:
        factors = " times ".join(f"{count:,} of `{key}`" for key, count in counts.items())
        message = f"{factors} make {total:,} combinations, past the limit of {MAX_COMBINATIONS:,}; split the case"
        raise InputError(message, config.where(max(counts, key=counts.__getitem__)))


def _count_entries(config: Config, node: Node) -> int:
    """A map counts as its longest list. Entries stay unexpanded, since they may use a Case's own variables."""
    data = node.data
    if isinstance(data, str) and data.startswith("$(") and data.endswith(")"):
        with suppress(InputError):
            data = config.expand(node).data
    if isinstance(data, list):
        return sum([_count_entries(config, item) if type(item) is Splice else 1 for item in data])
    return max([1, *(_count_entries(config, value) for value in data.values())]) if isinstance(data, dict) else 1


def _shapes_and_gops(config: Config, kind: Kind) -> Sequence[tuple[Shape | Sizes | None, float | None, Axes | None]]:
    shapes, gops = config.get("shapes", [None]), config.get("gops")
    batch_sizes = [] if kind.is_tpu_perf else config.get("batch_sizes", [])
    if not isinstance(gops, list):
        gops = [gops] * len(shapes)
    if len(gops) != len(shapes):
        message = f"`gops` has {len(gops)} entries and `shapes` has {len(shapes)}; give one for each shape"
        raise InputError(message, config.where("gops"))
    if isinstance(shapes[0], dict):
        return [(sizes, operations, None) for sizes, operations in _at_each_batch(config, kind, shapes, gops)]
    all_axes = [_given_batch_axes(config, shape) if kind is Kind.PORTABLE else None for shape in shapes]
    entries = list(zip(shapes, gops, all_axes, strict=True))
    if not batch_sizes:
        return entries
    swept: dict[Shape, tuple[Shape | None, float | None, Axes | None]] = {}
    for (shape, operations, axes), batch in itertools.product(entries, batch_sizes):
        if not shape or not (old := _batch(shape, axes)):
            raise InputError("`batch_sizes` needs `shapes`, whose first size it replaces", config.where("batch_sizes"))
        resized = tuple(
            tuple(batch if each == axis else size for each, size in enumerate(sizes))
            for sizes, axis in zip(shape, axes or _axes_like(shape, 0), strict=True)
        )
        swept[resized] = resized, operations and operations * batch / old, axes
    return list(swept.values())


def _at_each_batch(
    config: Config, kind: Kind, entries: list[Sizes], gops: list[float | None]
) -> Iterable[tuple[Sizes, float | None]]:
    if kind is not Kind.PORTABLE:
        raise InputError("only a case with a `model` can give sizes by name", config.where("shapes"))
    if "batch_axis" in config:
        raise InputError("with sizes by name, the batch is the axis that is named so", config.where("batch_axis"))
    if "harness" in config and all(sizes.get(PAST) for sizes in entries):
        raise InputError("`harness` needs an entry with `past: 0`; the others are only timed", config.where("shapes"))
    if "batch_sizes" not in config:
        return zip(entries, gops, strict=True)
    swept = (
        ({**sizes, BATCH: batch}, operations and operations * batch / sizes[BATCH])
        for (sizes, operations), batch in itertools.product(zip(entries, gops, strict=True), config.get("batch_sizes"))
    )
    return {shape_key(each[0]): each for each in swept}.values()


def _batch(shape: Shape, axes: Axes | None) -> int | None:
    pairs = zip(shape, axes or _axes_like(shape, 0), strict=True)
    return next((sizes[axis] for sizes, axis in pairs if axis is not None), None)


def _axes_like(shape: Shape, axis: int) -> Axes:
    """An input with another size there and at its start, such as a table of positions, has no batch axis."""
    batch = next((sizes[axis] for sizes in shape if len(sizes) > axis), None)
    return tuple(next((each for each in (axis, 0) if sizes[each : each + 1] == (batch,)), None) for sizes in shape)


def _given_batch_axes(config: Config, shape: Shape | None) -> Axes | None:
    if (given := config.get("batch_axis")) is None:
        return None
    if not shape:
        raise InputError("`batch_axis` needs `shapes`", config.where("batch_axis"))
    axes = tuple(given) if isinstance(given, list) else _axes_like(shape, given)
    fits = len(axes) == len(shape) and all(x is None or x < len(sizes) for x, sizes in zip(axes, shape, strict=True))
    if not fits or (isinstance(given, int) and given not in axes):
        message = f"`batch_axis` must be an axis of {shape_key(shape)}, or a list with one for each input"
        raise InputError(message, config.where("batch_axis"))
    return axes


def database_folder(data_dir: Path, description: Mapping[str, Any]) -> Path:
    """Equal descriptions share one folder."""
    return data_dir / hashlib.md5(json.dumps(description, sort_keys=True).encode(), usedforsecurity=False).hexdigest()


def input_description(case: Case) -> dict[str, Any]:
    """Return `input` with a portable case's paths made absolute, so that equal maps mean equal data."""
    description: dict[str, Any] = case.get("input")
    if case.kind is Kind.PORTABLE:
        files = {"source": sources.data_source, "tokenizer": sources.file_source}
        known = {**files, "preprocess": sources.name_or_file(checks.anything)}
        description = case.get("input", check=checks.fields(known, ["source"], others=checks.anything))
    return description


def _with_lmdb_out(case: Case) -> Case:
    try:
        return case.defining(lmdb_out=str(database_folder(case.data_dir, input_description(case))))
    except InputError as error:
        return case.defining(lmdb_out=error)  # raised only if a command uses it
