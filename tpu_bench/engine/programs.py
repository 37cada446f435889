"""Finds the programs that a step runs, and tells one version of them from another."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
from collections.abc import Callable, Collection
from functools import cache
from typing import Protocol

from tpu_bench.engine.contents import Contents
from tpu_bench.engine.step import PYTHON, Step
from tpu_bench.system.files import data_digest

_OWN_PROGRAMS = os.path.dirname(sys.executable)


class Programs(Protocol):
    """The cache's view of them. An identity is empty for a program that is not there."""

    def offered(self, program: str, step: Step, quick: bool) -> Collection[str]:
        """Return the identities that the step could meet now."""

    def used(self, program: str, step: Step) -> str:
        """Return the identity that the step meets as it starts."""


class LocalPrograms:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    def offered(self, program: str, step: Step, quick: bool) -> Collection[str]:
        return [identity(program, step.env.get("PATH"), lambda file: self._contents.digest(file, quick))]

    def used(self, program: str, step: Step) -> str:
        return identity(program, step.env.get("PATH"), self._contents.digest)


def search_path(configured: str | None = None) -> str:
    """The programs that pip put beside tpu-bench are found even if its environment is not activated."""
    return os.pathsep.join([configured or os.environ.get("PATH", os.defpath), _OWN_PROGRAMS])


def has_program(program: str, configured_path: str | None = None) -> bool:
    return shutil.which(program, path=search_path(configured_path)) is not None


def identity(program: str, configured_path: str | None, digest: Callable[[str], str] | None = None) -> str:
    file, packages = locate(sys.executable if program == PYTHON else program, search_path(configured_path))
    # Each machine has its Python in a place of its own.
    return file and f"{PYTHON if program == PYTHON else file} {(digest or Contents().digest)(file)} {packages}"


@cache
def locate(program: str, path: str) -> tuple[str, str]:
    """Return a program's file, and a digest of the Python packages installed beside it.

    Upgrading a Python tool often leaves the file that starts it unchanged.
    """
    file = shutil.which(program, path=path) if os.path.isabs(program) or "/" not in program else None
    if file is None:
        return "", ""
    try:
        with open(file, "rb") as script:
            start = script.read(256)
    except OSError:
        start = b""
    if not os.path.basename(file).startswith("python") and not re.match(rb"#!.*\n?.*python", start):
        return file, ""
    prefixes = {glob.escape(os.path.dirname(os.path.dirname(each))) for each in (file, os.path.realpath(file))}
    prefixes |= {"/usr/local"} if "/usr" in prefixes else set()
    packages = [name for prefix in prefixes for name in glob.glob(f"{prefix}/lib/python3*/*-packages/*-info")]
    return file, data_digest(sorted(map(os.path.basename, packages)))[:32]
