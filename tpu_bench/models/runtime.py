"""Knows a runtime by the content of all that its process has loaded, and remembers the way to it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

import msgspec

from tpu_bench.engine.folders import folder_digest
from tpu_bench.engine.programs import C_RUNTIME, contents
from tpu_bench.models.runtime_process import Interpreter, RemoteSession, given_toolchain
from tpu_bench.system.files import data_digest
from tpu_bench.system.redaction import without_secrets

CHOOSING_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "LD_PRELOAD")


class Runtime(msgspec.Struct):
    python: str
    env: dict[str, str]  # what chose it
    files: dict[str, str]  # each one's digest. The C runtime is the system's, and is not among them
    tools: dict[str, str]
    commit: str = ""
    folders: dict[str, str] = {}  # its toolchain's, by their digests: it may read any file in them
    version: Literal[1] = 1
    compile_seconds: float | None = None  # at the build, if the runtime compiles a model as it loads or first runs it

    @property
    def identity(self) -> str:
        return data_digest(sorted({*self.files.values(), *self.folders.values()}))[:12]

    @property
    def text(self) -> str:
        return " ".join(next(iter(self.tools.items()), ("its runtime",)))

    def has_its_folders(self) -> bool:
        return all(folder_digest(path) == digest for path, digest in self.folders.items())

    def is_same(self, other: Runtime, but_for: Collection[str] = ()) -> bool:
        """Whether both have loaded the same. The other may also have the files with the digests `but_for`."""
        ours, theirs = set(self.files.values()), set(other.files.values())
        return ours <= theirs <= {*ours, *but_for}

    def way_from(self, ours: Runtime) -> Interpreter:
        """Its own place may be gone, while ours holds the same."""
        chosen = ours if self.identity == ours.identity else self
        return Interpreter(chosen.python, {**self.env, **{name: chosen.env.get(name) for name in CHOOSING_VARIABLES}})


def runtime_of(session: RemoteSession) -> Runtime:
    """Ask before the first inference, which may load more."""
    interpreter = session.process.interpreter
    env = {
        name: value
        for name, value in interpreter.environment.items()
        if name in (*CHOOSING_VARIABLES, *interpreter.env)
    }
    files = digests_of(file for file in session.process.runtime_files() if not C_RUNTIME.search(file))
    folders = given_toolchain().get("folders", {})
    tools = {name: str(text) for name, text in session.tools.items() if name != "threads"}
    return Runtime(interpreter.python, without_secrets(env), files, tools, session.commit, folders)


def digests_of(files: Iterable[str]) -> dict[str, str]:
    return {file: contents.digest(file) for file in files}


def read_runtime(file: Path) -> Runtime | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=Runtime) if os.path.exists(file) else None
    except msgspec.DecodeError:
        return None
