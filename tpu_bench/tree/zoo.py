"""A zoo's root: its config, its folders and its targets."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from tpu_bench.errors import InputError, Location, note, short_path, suggestion
from tpu_bench.system.redaction import remember_secrets
from tpu_bench.tree import checks, keys, toolchains
from tpu_bench.tree.case import Config
from tpu_bench.tree.config_file import CONFIG_NAME, ConfigFile
from tpu_bench.tree.loader import Node
from tpu_bench.tree.merging import merge, override, parse_override
from tpu_bench.tree.root import bundled_root, find_root, given_root
from tpu_bench.tree.selection import Pattern
from tpu_bench.tree.targets import Targets


class Zoo:
    """Anything wrong with the root config is raised here, before any case is read."""

    def __init__(
        self,
        root: str | None = None,
        outdir: str | None = None,
        overrides: Sequence[str] = (),
        toolchain: str | None = None,
        more: Sequence[toolchains.Toolchain] = (),
    ) -> None:
        """`more` are toolchains that the root does not name."""
        found = given_root(root) if root else find_root(Path.cwd())
        self.root = found or bundled_root()
        self.outdir = Path(os.path.abspath((found or Path.cwd()) / os.path.expanduser(outdir or "output")))
        if self.root.is_relative_to(self.outdir.resolve()):
            raise InputError(f"the outdir {self.outdir} must be a folder of its own, not the zoo or one around it")
        if self.outdir.exists() and not self.outdir.is_dir():
            raise InputError(f"the outdir {self.outdir} is not a folder")
        if not found:
            note(f"no zoo here, so using the bundled one, with output in {short_path(self.outdir)}")

        self.overrides = [parse_override(assignment) for assignment in overrides]
        for key, value in self.overrides:
            remember_secrets(key, value.plain())
            if key in keys.PRESETS:
                raise InputError(f"`{key}` is set by tpu-bench and cannot be overridden", value.where)

        self.file = ConfigFile.load(str(self.root / CONFIG_NAME))
        if self.file.error:
            raise self.file.error
        presets = {"root": str(self.root), "outdir": str(self.outdir)}
        root_overrides = [(key, value) for key, value in self.overrides if key.partition(".")[0] in keys.ROOT]
        config = Config(
            self.file.path,
            override(merge({}, self.file.settings), root_overrides),
            dict(self.overrides),
            presets,
            frozenset(),
            frozenset(),
        )
        self.acceptances = (found or Path.cwd()) / "acceptances"
        self.strict: bool = config.get("strict", False)
        self.baseline: str | None = config.get("baseline")
        if self.baseline and (self.root / self.baseline).exists():
            self.baseline = str(self.root / self.baseline)
        self.data_dir = Path(config.get("data_dir", self.root / "data"))
        self._config, self._more = config, {each.name: each for each in more}
        self.toolchain = self.toolchain_named(toolchain) if toolchain else None
        self.presets = presets | {"outdir": str(self.builds_of(toolchain))}
        self.listeners: dict[str, list[str]] = config.get("listeners", {})
        self.listeners_at = config.where("listeners")
        self.targets = Targets(config.get("targets", {}), config.where("targets"))
        default = config.get("default_target")
        self.default_target = self.targets.get(default, config.where("default_target")) if default else None
        self.default_cases: list[Pattern] = config.get("default_cases", [], check=checks.list_of(_pattern))

    @property
    def builds(self) -> Path:
        """The folder of the workdirs, which cases know as `$(outdir)`. The history and the tables are in `outdir`."""
        return Path(self.presets["outdir"])

    def builds_of(self, toolchain: str | None) -> Path:
        return self.outdir / toolchains.FOLDER / toolchain if toolchain else self.outdir

    @property
    def toolchain_names(self) -> list[str]:
        node = self._config.settings.get("toolchains")
        return [*(node.data if node and isinstance(node.data, dict) else ()), *self._more]

    def toolchain_named(self, name: str) -> toolchains.Toolchain:
        """Only this one is expanded, so another's variables need not be set."""
        if name in self._more:
            return self._more[name]
        if name not in (names := self.toolchain_names):
            hint = suggestion(name, names) or (f"; there is {', '.join(names)}" if names else "")
            raise InputError(f"`toolchains` has no {name!r}{hint}", Location(self.file.path))
        return toolchains.toolchain_of(name, self._config.expand(self._config.settings["toolchains"].data[name]))


def _pattern(node: Node, key: str) -> Pattern:
    return Pattern(checks.text(node, key).strip(), node.where)


def lone_config(path: str, overrides: Sequence[str]) -> Config:
    """Return a config that is read by itself, outside any zoo."""
    file = ConfigFile.load(os.path.abspath(path))
    if file.error:
        raise file.error
    given = [parse_override(assignment) for assignment in overrides]
    for key, value in given:
        remember_secrets(key, value.plain())
    return Config(file.path, override(merge({}, file.settings), given), {}, {}, frozenset(), frozenset())
