"""One config file as written, before any merging."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

from tpu_bench.errors import InputError, Location
from tpu_bench.system.files import MIB, read_text
from tpu_bench.system.redaction import may_name_a_secret, remember_secrets
from tpu_bench.tree import keys
from tpu_bench.tree.loader import Node, parse
from tpu_bench.tree.model_source import names_a_model

CONFIG_NAME = "config.yaml"
MAX_CONFIG_BYTES = MIB

_CASE_KEY_LINE = re.compile(rf"^\s*\+?({'|'.join(keys.CASE_KEYS)})\s*:", re.MULTILINE)
_NAME_LINE = re.compile(r"^name:\s*['\"]?([^\s'\"#]+)", re.MULTILINE)
# Tells the section of a chip that we have no row for from a map that belongs to some other program.
_CHIP = re.compile(r"(BM|CV|SG)\d", re.IGNORECASE)


@dataclass
class ConfigFile:
    """A file that cannot be loaded has an `error` and no settings, so that the others can go on."""

    path: str
    text: str = ""
    settings: dict[str, Node] = field(default_factory=dict)
    repeated: list[tuple[str, Location]] = field(default_factory=list)
    error: InputError | None = None

    @classmethod
    def load(cls, path: str) -> ConfigFile:
        file = cls(path)
        try:
            file.text = read_text(path, MAX_CONFIG_BYTES)
            document, file.repeated = parse(file.text, path)
            if not isinstance(document.data, (dict, type(None))):
                raise InputError("a config must be a map of `key: value` lines", document.where)
        except InputError as error:
            file.error = error
        else:
            file.settings = file._with_normalized_keys(document.data or {})
            if may_name_a_secret(file.text):
                remember_secrets("", document.plain())
        return file

    def _with_normalized_keys(self, settings: dict[str, Node]) -> dict[str, Node]:
        """Read `Name:` as `name:`, unless the file uses it as a variable of its own."""

        def spelling(key: str) -> str:
            lower = key.lower()
            is_ours = lower.removeprefix("+") in keys.KEYS and lower not in settings
            return lower if is_ours and f"$({key})" not in self.text else key

        return {spelling(key): value for key, value in settings.items()}

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)

    @property
    def has_conventional_name(self) -> bool:
        """Whether it is `config.yaml` or `X.config.yaml`, rather than, say, `train_config.yaml`."""
        return f".{os.path.basename(self.path).lower()}".endswith(f".{CONFIG_NAME}")

    @property
    def apparent_name(self) -> str:
        """The `name` as far as it can be told from a file that does not load."""
        return match[1] if (match := _NAME_LINE.search(self.text)) else os.path.basename(self.folder)

    def case_keys(self, targets: frozenset[str]) -> set[str]:
        """Return the keys that make this file a case, for any of the (lower-case) targets."""
        if self.error:
            return set(_CASE_KEY_LINE.findall(self.text)) - (set() if self.has_conventional_name else {"model"})
        entries = list(self.settings.items())
        for key, value in self.settings.items():
            if isinstance(value.data, dict) and (_CHIP.match(key) or not targets.isdisjoint(targets_in(key))):
                entries += value.data.items()
        names = {name.removeprefix("+") for name, _ in entries} & keys.CASE_KEYS
        return names if any(self._is_our_model(x) for name, x in entries if name == "model") else names - {"model"}

    def _is_our_model(self, node: Node) -> bool:
        """A variable may hold its path. Then a key that only a portable case has tells."""
        has_our_keys = not self.settings.keys().isdisjoint({"precisions", "export", "downloads"})
        return self.has_conventional_name and (names_a_model(node) or has_our_keys)


def targets_in(key: str) -> list[str]:
    """Return the targets that a key such as `BM1684X/BM1688` stands for, in lower case."""
    return [name.strip() for name in key.lower().split("/")]
