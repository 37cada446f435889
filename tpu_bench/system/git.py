"""Asks Git about a folder."""

from __future__ import annotations

import subprocess
from contextlib import suppress
from pathlib import Path


def commit_of(folder: str | Path) -> str | None:
    """Return its commit, with `-dirty` if a tracked file has changed since."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=20, check=True
        ).stdout.strip()
    return None
