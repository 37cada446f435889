"""Asks Git about a folder."""

from __future__ import annotations

import os
import subprocess
from contextlib import suppress
from pathlib import Path

_CHOOSING = (
    "DIR",
    "WORK_TREE",
    "INDEX_FILE",
    "COMMON_DIR",
    "OBJECT_DIRECTORY",
    "ALTERNATE_OBJECT_DIRECTORIES",
    "PREFIX",
)


def without_a_repository() -> dict[str, str]:
    """Return our environment without the variables that choose a repository. Hooks have them, and they beat -C."""
    return {name: value for name, value in os.environ.items() if name not in (f"GIT_{each}" for each in _CHOOSING)}


def commit_of(folder: str | Path) -> str | None:
    """Return its commit, with `-dirty` if a tracked file has changed since."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(
            command, cwd=folder, env=without_a_repository(), capture_output=True, text=True, timeout=20, check=True
        ).stdout.strip()
    return None
