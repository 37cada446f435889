"""Walks a zoo, and tells cases from groups and from other programs' files."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from tpu_bench.errors import InputError, Location, warn
from tpu_bench.system.files import STATE_FOLDER
from tpu_bench.tree.config_file import CONFIG_NAME, ConfigFile
from tpu_bench.tree.keys import KEYS, KIND_KEYS, TPU_PERF_KEYS, Kind

# A folder that holds one of these is an outdir, a database or a Python environment.
_NOT_PART_OF_A_ZOO = frozenset({STATE_FOLDER, "data.mdb", "pyvenv.cfg", "conda-meta"})
SKIPPED_IN_ROOT = ("output", "data", "dataset")
_PLUGIN_PACKAGES = ("harness", "dataset")
_PACKAGE_MARK = "__init__.py"
_OWN_PACKAGE = Path(__file__).parent.parent  # the bundled zoo lies around it in a checkout


@dataclass(frozen=True)
class CaseFile:
    file: ConfigFile
    groups: tuple[ConfigFile, ...]  # outermost first, without the root
    case_keys: frozenset[str]  # its own and its groups'

    @property
    def family(self) -> Kind:
        """MLIR stands for both kinds of tpu-perf case. Outside a portable case, its keys are just variables."""
        if not self.case_keys.isdisjoint(TPU_PERF_KEYS):
            return Kind.MLIR
        return next((kind for kind in (Kind.LOAD, Kind.COMMAND) if self.case_keys & KIND_KEYS[kind]), Kind.PORTABLE)

    def kinds(self, settings: Collection[str]) -> list[Kind]:
        """Return its kinds, given its keys as merged for one target."""
        kinds = [Kind.MLIR, Kind.NNTC] if self.family.is_tpu_perf else [self.family]
        return [kind for kind in kinds if any(key in settings for key in KIND_KEYS[kind])]


@dataclass(frozen=True)
class Discovery:
    cases: list[CaseFile]
    files: list[ConfigFile]  # those of the root, the groups and the cases
    strays: list[ConfigFile]  # neither cases nor groups
    plugins: tuple[str, ...]  # the folders of the zoo's `harness` and `dataset` packages


def discover(root: ConfigFile, skip: Collection[Path], targets: frozenset[str]) -> Discovery:
    skipped = {*map(str, skip), str(_OWN_PACKAGE), *(os.path.join(root.folder, name) for name in SKIPPED_IN_ROOT)}
    paths = sorted(_walk(root.folder, skipped))
    plugins = tuple(os.path.dirname(path) for path in paths if path.endswith(_PACKAGE_MARK))
    files = [root if path == root.path else ConfigFile.load(path) for path in paths if not path.endswith(_PACKAGE_MARK)]
    shared = {file.folder: file for file in files if os.path.basename(file.path).lower() == CONFIG_NAME}
    own_keys = {file.path: file.case_keys(targets) for file in files}

    candidates = []
    for file in files:
        groups = tuple(shared[folder] for folder in _folders_between(root.folder, file.folder) if folder in shared)
        case_keys = frozenset(own_keys[file.path].union(*(own_keys[group.path] for group in groups)))
        inherits = (case_keys or own_keys[root.path] & KIND_KEYS[Kind.PORTABLE]) and _has_keys_in_use(
            file, [root, *groups]
        )
        if own_keys[file.path] or (file.has_conventional_name and (file.error or inherits)):
            candidates.append(CaseFile(file, groups, case_keys))

    group_paths = {group.path for case in candidates for group in case.groups}
    if any(case.file is not root for case in candidates):
        group_paths.add(root.path)
    cases = [case for case in candidates if case.file.path not in group_paths]
    used = group_paths | {case.file.path for case in cases}
    strays = [file for file in files if file.path not in used]
    return Discovery(cases, [file for file in files if file.path in used], strays, plugins)


def _has_keys_in_use(file: ConfigFile, groups: list[ConfigFile]) -> bool:
    """A training script's config has a `name` too, but nothing else that we or the groups read."""
    others = [key.removeprefix("+") for key in file.settings if key != "name"]
    is_read = (key in KEYS or any(f"$({key})" in group.text for group in groups) for key in others)
    return "name" in file.settings and (not others or any(is_read))


def _folders_between(root: str, folder: str) -> list[str]:
    between: list[str] = []
    while len(folder := os.path.dirname(folder)) > len(root):
        between.insert(0, folder)
    return between


def _walk(root: str, skipped: set[str]) -> Iterator[str]:
    """Yield config files and plugins' `__init__.py`. Links go last, so a folder is known by its real path."""
    pending = deque([root])
    seen = {os.path.realpath(path) for path in skipped} | set(map(str, Path(root).parents))
    seen.discard(root)
    through_link = False
    while pending:
        folder = pending.popleft()
        through_link = through_link or os.path.islink(folder)
        real = os.path.realpath(folder) if through_link else folder
        if real in seen:
            continue
        seen.add(real)
        entries = _entries(folder)
        if folder != root and any(entry.name in _NOT_PART_OF_A_ZOO for entry in entries):
            continue
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.name in _PLUGIN_PACKAGES and os.path.isfile(mark := f"{entry.path}/{_PACKAGE_MARK}"):
                yield mark
            if entry.is_symlink() and os.path.isdir(entry.path):
                pending.append(entry.path)
            elif entry.is_dir(follow_symlinks=False):
                pending.appendleft(entry.path)
            elif entry.name.lower().endswith(CONFIG_NAME) and (entry.is_symlink() or entry.is_file()):
                yield entry.path
            elif entry.name == "config.yml":
                warn(f"passed over, because only names that end in {CONFIG_NAME} are read", Location(entry.path))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except PermissionError:
        warn("passed over, with any cases in it: permission denied", Location(folder))
        return []
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", Location(folder)) from error
