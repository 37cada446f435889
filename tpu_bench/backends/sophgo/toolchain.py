"""Finds the vendor's tools on this machine."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tpu_bench.backends import Finding
from tpu_bench.engine.needs import BOARD_VARIABLE, Need
from tpu_bench.engine.programs import has_program
from tpu_bench.plan import Plan
from tpu_bench.tree.sources import user_cache

HOW_TO_INSTALL = "scripts/install-tpu-mlir in tpu-bench's source installs TPU-MLIR and its simulator"
_DEPLOY = "model_deploy.py"


class Compiler(NamedTuple):
    """An installation of TPU-MLIR."""

    version: str
    programs: Path
    python: str
    activation: str  # the shell line that puts it on PATH, if it is not

    def __str__(self) -> str:
        return self.version


def find_compiler(toolchains_path: str | None = None) -> Compiler | None:
    """Look on a toolchain's PATH, else in $TPU_BENCH_TPU_MLIR, else on PATH, else where the install script puts it."""
    named, found = os.environ.get("TPU_BENCH_TPU_MLIR"), shutil.which(_DEPLOY, path=toolchains_path)
    if found and (not named or found != shutil.which(_DEPLOY)):
        programs, activation = Path(found).absolute().parent, ""
    else:
        programs = Path(named or user_cache() / "tpu-mlir").absolute() / "bin"
        activation = f'export PATH={shlex.quote(str(programs))}:"$PATH"'
    if not (programs / _DEPLOY).exists():
        return None
    python = str(programs / "python3") if (programs / "python3").exists() else "python3"
    return Compiler(_version(programs), programs, python, activation)


def _version(programs: Path) -> str:
    if wheel := next(programs.parent.glob("lib/python3*/site-packages/tpu_mlir-*.dist-info"), None):
        return wheel.stem.replace("-", " ")
    # An unpacked release has no version, and its scripts may stay the same while the compiler changes.
    core = shutil.which("tpuc-opt")
    return f"tpu_mlir of {time.asctime(time.gmtime(os.stat(core).st_mtime))}" if core else "tpu_mlir"


def compiler(plan: Plan, or_else: str = "") -> Need:
    path = plan.case.environment().get("PATH")
    return plan.find("TPU-MLIR", find_compiler, path, or_else=or_else and f"{or_else}; {HOW_TO_INSTALL}")


def own_board() -> str:
    """Return the board that this machine reaches over ssh when the command names none."""
    return os.environ.get(BOARD_VARIABLE, "")


def board(plan: Plan, has_own_chip: Callable[..., bool], *arguments: str | None, or_else: str = "") -> Need:
    """Return what a step needs in order to reach the chip."""
    beside = [plan.measurer]
    if not (address := plan.options.board):
        return plan.find("a board", has_own_chip, *arguments, beside=beside, or_else=or_else)
    # One worker takes all of a board's steps, or they would meet on it.
    owner = plan.find(f"--board {address}", owns, address, beside=beside)
    return plan.options.hosts.one(f"the way to {address}", [*beside, owner] if owner.answer else beside)


def owns(address: str) -> bool:
    return own_board() == address


def has_sail() -> bool:
    return bool(own_board()) or importlib.util.find_spec("sophon") is not None


def has_bmrt_test(configured_path: str | None = None) -> bool:
    return bool(own_board()) or has_program("bmrt_test", configured_path)


def diagnose() -> list[Finding]:
    found = find_compiler()
    bmrt_test = own_board() or shutil.which("bmrt_test") or "time with --board, or use --estimate"
    sail = own_board() or ("installed" if has_sail() else "accuracy uses --board, or the simulator")
    return [
        Finding("TPU-MLIR", bool(found), f"{found.version} in {found.programs}" if found else HOW_TO_INSTALL),
        Finding("NNTC", bool(shutil.which("bmnetc")), shutil.which("bmnetc") or "only NNTC cases need it"),
        Finding("bmrt_test", has_bmrt_test(), bmrt_test),
        Finding("sophon.sail", has_sail(), sail),
    ]
