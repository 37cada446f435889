"""The end of a build: runs the artifact once on the toolchain's runtime, and notes which runtime that was."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from tpu_bench.models import runtime_file
from tpu_bench.models.feed import prove_it_runs
from tpu_bench.models.runtime import runtime_of
from tpu_bench.models.runtime_process import RemoteSession, RuntimeProcess, toolchains_interpreter
from tpu_bench.system.files import write_json


def try_out(description: Mapping[str, Any], facts: Path, prec: str, artifact: Path) -> None:
    """The description may still name the artifact's partial file."""
    session = RemoteSession(RuntimeProcess(toolchains_interpreter()), description)
    runtime = runtime_of(session)
    prove_it_runs(session, facts, prec)
    runtime.compile_seconds = session.compile_seconds
    session.process.runtime_files()  # the inference may have loaded more
    session.process.close()
    write_json(runtime_file(artifact), msgspec.to_builtins(runtime))
