"""What a case `requires` of the user: data or a program that tpu-bench cannot fetch."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from typing import Any

from tpu_bench.errors import InputError, short_path
from tpu_bench.stages.commands import search_path
from tpu_bench.tree import Case


def why_skipped(case: Case, stage: str) -> str:
    """Return what is missing and how to get it, or nothing."""
    for requirement in [] if case.kind.is_tpu_perf else case.get("requires", []):
        if stage in requirement.get("stages", [stage]) and (missing := _missing(case, stage, requirement)):
            return f"{missing}; {' '.join(requirement['how'].split())}"
    return ""


def _missing(case: Case, stage: str, requirement: Mapping[str, Any]) -> str:
    if name := requirement.get("variable"):
        node = case.settings.get(name) or case.root_variables.get(name)
        return "" if node and case.expand(node).data not in (None, "") else f"`{name}` is not set"
    if program := requirement.get("program"):
        env = case.get("build_env", {}) | case.get("run_env", {})
        return "" if shutil.which(program, path=search_path(env)) else f"{program} is not on PATH"
    if os.path.exists(path := requirement.get("path", "")):
        return ""
    # Whoever has just given the path has mistyped it, and must not be told that all is well.
    for node in case.settings.values():
        if (
            node.file.startswith("--set")
            and isinstance(node.data, str)
            and f"{path}/".startswith(f"{os.path.abspath(node.data)}/")
        ):
            raise InputError(f"{short_path(path)} does not exist", node.where)
    return f"{short_path(path)} does not exist"
