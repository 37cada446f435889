"""Tries a model on its runtime: at the end of a build, and for `init` and `check`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from tpu_bench.errors import BenchError, InputError, Location
from tpu_bench.models import runtime_file
from tpu_bench.models.feed import prove_it_runs
from tpu_bench.models.runtime import runtime_of
from tpu_bench.models.runtime_process import Interpreter, RemoteSession, RuntimeProcess, toolchains_interpreter
from tpu_bench.system.files import write_json


def try_out(description: Mapping[str, Any], facts: Path, prec: str, artifact: Path) -> None:
    """Also note which runtime that was. The description may still name the artifact's partial file."""
    session = RemoteSession(RuntimeProcess(toolchains_interpreter()), description)
    runtime = runtime_of(session)
    prove_it_runs(session, facts, prec)
    runtime.compile_seconds = session.compile_seconds
    session.process.runtime_files()  # the inference may have loaded more
    session.process.close()
    write_json(runtime_file(artifact), msgspec.to_builtins(runtime))


def try_loading(description: Mapping[str, Any], file: Path, hint: str = "") -> None:
    """A runtime finds an operator that it lacks as it loads a model."""
    process = RuntimeProcess(Interpreter(), is_quiet=True)
    try:
        RemoteSession(process, {**description, "artifact": file})
    except BenchError as error:
        raise InputError(error.message + hint, error.where or Location(str(file))) from error
    finally:
        process.close()
