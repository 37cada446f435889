"""Makes the Python environment of a toolchain that has `pip`, once for all zoos and all who ask at the same time."""

from __future__ import annotations

import fcntl
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path

from tpu_bench.errors import InputError, Location, note, size_text, warn
from tpu_bench.models import EnvironmentArgs
from tpu_bench.system.files import folder_size, read_json, write_json
from tpu_bench.system.redaction import redact
from tpu_bench.tree.sources import user_cache
from tpu_bench.tree.toolchains import FOLDER, Toolchain, local_paths

MADE = "tpu-bench.json"  # written last
_SHOWN_LINES = 25


def is_made(folder: Path) -> bool:
    """An environment's Python is a link, and the one that it led to may be gone."""
    return (folder / MADE).exists() and (folder / "bin" / "python").exists()


def environments() -> list[Path]:
    return sorted(folder for folder in (user_cache() / FOLDER).glob("*") if folder.is_dir())


def requirements_in(folder: Path) -> str:
    return ", ".join(read_json(folder / MADE)["pip"]) if is_made(folder) else "unfinished"


@contextmanager
def locked(folder: Path, purpose: str, how: int) -> Iterator[int]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(f"{folder}.{purpose}", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, how)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def made(toolchain: Toolchain) -> Iterator[None]:
    """`clean` leaves the environment alone until the block ends."""
    if not (folder := toolchain.folder):
        yield
        return
    with locked(folder, "in-use", fcntl.LOCK_SH):
        if is_made(folder):
            _warn_if_not_pinned(toolchain, folder)
        else:
            with locked(folder, "making", fcntl.LOCK_EX) as lock:
                if not is_made(folder):
                    _make(toolchain, folder, lock)
        yield


def _warn_if_not_pinned(toolchain: Toolchain, folder: Path) -> None:
    def is_pinned(line: str) -> bool:
        return bool(line.startswith("-") or local_paths((line,)) or re.search(r"==[^*]*$|@[0-9a-f]{7,}|\.whl", line))

    def name(line: str) -> str:
        return re.split(r"[^\w.-]", line)[0].lower()

    pinned = {name(line) for line in toolchain.requirements if is_pinned(line)}  # perhaps by a constraint
    if loose := [line for line in toolchain.requirements if name(line) not in pinned]:
        warn(
            f"the toolchain {toolchain.name} is as it was made on {read_json(folder / MADE)['made']}, though "
            f"{redact(loose[0])} may mean a newer version by now; pin it, or run `clean --toolchains`",
            toolchain.where,
        )


def _make(toolchain: Toolchain, folder: Path, lock: int) -> None:
    """An environment cannot be moved, so it is made in its place. The installer keeps the lock if we are killed."""
    note(f"making the toolchain {toolchain.name}: {redact(', '.join(toolchain.pip))}")
    shutil.rmtree(folder, ignore_errors=True)
    try:
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as requirements:
            print(*toolchain.pip, "numpy", sep="\n", file=requirements, flush=True)
            for command in _commands(toolchain, folder):
                _run(toolchain, [*command, *(["-r", requirements.name] * ("install" in command))], lock)
        write_json(folder / MADE, {"version": 1, "pip": list(map(redact, toolchain.pip)), "made": str(date.today())})
    finally:
        if not is_made(folder):
            shutil.rmtree(folder, ignore_errors=True)


def _commands(toolchain: Toolchain, folder: Path) -> list[list[str]]:
    base, python = toolchain.given_python or sys.executable, toolchain.python
    if uv := preferred_uv():
        return [[uv, "venv", "--python", base, str(folder)], [uv, "pip", "install", "--python", python]]
    venv = [base, "-m", "venv", str(folder)]
    if _has_pip():
        return [[*venv, "--without-pip"], [sys.executable, "-m", "pip", "--python", python, "install"]]
    return [venv, [python, "-m", "pip", "install"]]


def _has_pip() -> bool:
    return importlib.util.find_spec("pip") is not None


def preferred_uv() -> str | None:
    """uv is far quicker, but does not read pip's settings. So it is taken only if those name no index."""
    if not (uv := shutil.which("uv")) or not _has_pip():
        return uv
    settings = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    return None if re.search("index|find-links", settings) else uv


def _run(toolchain: Toolchain, command: Sequence[str], lock: int) -> None:
    # What PYTHONPATH holds would count as installed.
    env = {**os.environ, "PYTHONPATH": "", **dict(toolchain.given_env), "PIP_NO_INPUT": "1"}
    try:
        done = subprocess.run(
            command,
            cwd=os.path.dirname(toolchain.where.file) or None,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            pass_fds=[lock],
        )
    except OSError as error:
        raise InputError(f"cannot make the toolchain {toolchain.name}: {error}", toolchain.where) from None
    if done.returncode:
        words = "".join(f"\n  | {line}" for line in redact(done.stdout).strip().splitlines()[-_SHOWN_LINES:])
        raise InputError(f"cannot make the toolchain {toolchain.name}:{words}", toolchain.where)


def make(args: EnvironmentArgs) -> None:
    """The step that makes a framework's own toolchain."""
    with made(toolchain := Toolchain(args.name, Location(""), args.pip)):
        print(f"{toolchain.folder} takes {size_text(folder_size(str(toolchain.folder)))}")
