"""Finds the vendor's tools on this machine."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
import time
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from tpu_bench.backends import Finding
from tpu_bench.tree.sources import user_cache

HOW_TO_INSTALL = "scripts/install-tpu-mlir in tpu-bench's source installs TPU-MLIR and its simulator"
_DEPLOY = "model_deploy.py"


@dataclass(frozen=True)
class Compiler:
    """An installation of TPU-MLIR."""

    programs: Path
    is_on_path: bool

    @property
    def python(self) -> str:
        return str(self.programs / "python3") if (self.programs / "python3").exists() else "python3"

    @cached_property
    def version(self) -> str:
        if wheel := next(self.programs.parent.glob("lib/python3*/site-packages/tpu_mlir-*.dist-info"), None):
            return wheel.stem.replace("-", " ")
        # An unpacked release has no version, and its scripts may stay the same while the compiler changes.
        core = shutil.which("tpuc-opt")
        return f"tpu_mlir of {time.ctime(os.stat(core).st_mtime)}" if core else "tpu_mlir"

    @property
    def activation(self) -> str:
        """The shell line that puts it on PATH, if it is not."""
        return "" if self.is_on_path else f'export PATH={shlex.quote(str(self.programs))}:"$PATH"'


@cache
def find_compiler() -> Compiler | None:
    """Look in $TPU_BENCH_TPU_MLIR, else on PATH, else where the install script puts it."""
    named = os.environ.get("TPU_BENCH_TPU_MLIR")
    if not named and (found := shutil.which(_DEPLOY)):
        return Compiler(Path(found).absolute().parent, is_on_path=True)
    programs = Path(named or user_cache() / "tpu-mlir").absolute() / "bin"
    return Compiler(programs, is_on_path=False) if (programs / _DEPLOY).exists() else None


@cache
def has_sail() -> bool:
    return importlib.util.find_spec("sophon") is not None


@cache
def has_bmrt_test(search_path: str | None = None) -> bool:
    return shutil.which("bmrt_test", path=search_path) is not None


def diagnose() -> list[Finding]:
    compiler = find_compiler()
    return [
        Finding(
            "TPU-MLIR", bool(compiler), f"{compiler.version} in {compiler.programs}" if compiler else HOW_TO_INSTALL
        ),
        Finding("NNTC", bool(shutil.which("bmnetc")), shutil.which("bmnetc") or "only NNTC cases need it"),
        Finding("bmrt_test", has_bmrt_test(), shutil.which("bmrt_test") or "time with --board, or use --estimate"),
        Finding("sophon.sail", has_sail(), "installed" if has_sail() else "accuracy uses --board, or the simulator"),
    ]
