"""Finds the zoo that the user means."""

from __future__ import annotations

import stat
from pathlib import Path

from tpu_bench.errors import InputError
from tpu_bench.tree.config_file import CONFIG_NAME, ConfigFile
from tpu_bench.tree.keys import ROOT_MARKS


def bundled_root() -> Path:
    package = Path(__file__).resolve().parent.parent
    return package / "zoo" if (package / "zoo" / CONFIG_NAME).is_file() else package.parent


def given_root(folder: str) -> Path:
    root = Path(folder).expanduser().resolve()
    if not (root / CONFIG_NAME).is_file():
        raise InputError(f"--root: there is no {root / CONFIG_NAME}; `tpu-bench init {folder}` starts a zoo there")
    return root


def find_root(start: Path) -> Path | None:
    """Return the nearest folder whose config is marked as a root, else the outermost one with a config."""
    outermost = None
    left_checkout = False
    for folder in (start, *start.parents):
        config = folder / CONFIG_NAME
        if folder != start and _is_shared_folder(folder):
            break
        if config.is_file():
            if any(mark in ConfigFile.load(str(config)).settings for mark in ROOT_MARKS):
                return folder
            if not left_checkout:
                outermost = folder
        left_checkout = left_checkout or (outermost is not None and (folder / ".git").is_dir())
    return outermost


def _is_shared_folder(folder: Path) -> bool:
    """A stray config.yaml in /, /tmp or the home folder must not turn all below it into a zoo."""
    return folder in (folder.parent, Path.home()) or bool(folder.stat().st_mode & stat.S_ISVTX)
