"""What a case `requires` of the user: data, a program or a package that tpu-bench cannot fetch."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from tpu_bench.engine.programs import has_program
from tpu_bench.errors import InputError, short_path
from tpu_bench.plan import Plan, installed_version
from tpu_bench.tree import Kind


def why_skipped(plan: Plan, stage: str) -> str:
    """Return what is missing and how to get it, or nothing."""
    case = plan.case
    for requirement in [] if case.kind.is_tpu_perf else case.get("requires", []):
        if stage in requirement.get("stages", [stage]) and (missing := why_missing(plan, requirement)):
            return missing
    return ""


def why_missing(plan: Plan, requirement: Mapping[str, Any]) -> str:
    missing = _missing(plan, requirement)
    return missing and f"{missing}; {' '.join(requirement['how'].split())}"


def _missing(plan: Plan, requirement: Mapping[str, Any]) -> str:
    case = plan.case
    if name := requirement.get("variable"):
        node = case.settings.get(name) or case.root_variables.get(name)
        return "" if node and case.expand(node).data not in (None, "") else f"`{name}` is not set"
    if program := requirement.get("program"):
        env = case.environment("build_env", "run_env")
        plan.programs += (program,)
        need = plan.find(program, has_program, program, env.get("PATH"))
        return "" if need.answer else plan.options.hosts.lack(need, f"{program} is not on PATH")
    if package := requirement.get("package"):
        if case.toolchain and case.toolchain.python and case.kind is not Kind.PORTABLE:
            is_there = re.sub(r"[-_.]+", "-", package).lower() in plan.options.toolchain.packages
            return "" if is_there else f"{package} is not in the toolchain {case.toolchain.name}"
        plan.requirements += (need := plan.find(package, installed_version, package),)
        return "" if need.answer else plan.options.hosts.lack(need, f"{package} is not installed")
    if os.path.exists(path := requirement.get("path", "")):
        return ""
    # A missing path from --set is a typing mistake, and must not skip the case.
    for node in case.settings.values():
        is_given = node.file.startswith("--set") and isinstance(node.data, str)
        if is_given and f"{path}/".startswith(f"{os.path.abspath(node.data)}/"):
            raise InputError(f"{short_path(path)} does not exist", node.where)
    return f"{short_path(path)} does not exist"
