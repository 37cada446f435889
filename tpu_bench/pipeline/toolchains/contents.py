"""What a toolchain holds: its identity by content, its versions and its commit."""

from __future__ import annotations

import json
import os
import re
import subprocess
from typing import Any

from tpu_bench.engine import programs
from tpu_bench.engine.folders import folder_digest
from tpu_bench.errors import InputError, short_path
from tpu_bench.plan import ToolchainContents
from tpu_bench.system.files import data_digest
from tpu_bench.system.git import commit_of
from tpu_bench.tree.toolchains import Toolchain

_LIST_PACKAGES = """
import json, platform
from importlib import metadata, util
found = {x.metadata["Name"]: [x.version, x.read_text("direct_url.json")] for x in metadata.distributions()}
specs = filter(None, map(util.find_spec, ["onnxruntime", "openvino", "iree", "tpu_mlir", "tensorrt", "ai_edge_litert"]))
places = [place for spec in specs for place in spec.submodule_search_locations or [spec.origin]]
print(json.dumps([platform.python_version(), found, places]))
"""
_RUNTIMES = re.compile(
    "onnxruntime.*|openvino|iree-base-.*|tpu-mlir|tensorrt|torch|transformers|jaxlib|ai-edge-litert|numpy"
)


def contents_of(toolchain: Toolchain) -> ToolchainContents:
    if missing := [path for path in toolchain.inputs if not os.path.exists(path)]:
        raise InputError(f"the toolchain {toolchain.name}: {short_path(missing[0])} does not exist", toolchain.where)
    python, found, runtimes = _ask_its_python(toolchain) if toolchain.python else ("", {}, [])
    packages = {_normal(name): version for name, (version, _) in found.items()}
    named = {_normal(word) for line in toolchain.pip for word in re.findall(r"[\w.-]+", line)[:1]}
    direct = {_normal(name): json.loads(origin) for name, (_, origin) in found.items() if origin}
    shown = [
        x for x in sorted(packages, key=lambda x: (x == "numpy", x)) if x in (*named, *direct) or _RUNTIMES.fullmatch(x)
    ]
    versions = [*(f"{name} {packages[name]}" for name in shown), *[f"Python {python}"] * bool(python)]

    # A runtime that is built in place keeps its version.
    root, folders = os.path.dirname(toolchain.where.file), {x: folder_digest(x) for x in (*toolchain.inputs, *runtimes)}
    program = toolchain.python and programs.identity(toolchain.python, None)
    identity = data_digest([program, toolchain.own_env, list(folders.values())])[:12]
    facts = {"name": toolchain.name, "identity": identity, "versions": ", ".join(versions)}
    facts["commit"] = _commit(toolchain, [direct[name] for name in shown if name in direct], root)
    return ToolchainContents({name: text for name, text in facts.items() if text}, packages, folders)


def _normal(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()


def _ask_its_python(toolchain: Toolchain) -> tuple[str, dict[str, Any], list[str]]:
    env = {**os.environ, **toolchain.for_its_python}
    try:
        done = subprocess.run(
            [toolchain.python, "-c", _LIST_PACKAGES], capture_output=True, text=True, env=env, cwd="/"
        )
        problem = done.stderr.strip().rpartition("\n")[2] or "it is no Python"
        version, found, runtimes = json.loads(done.stdout.strip().rpartition("\n")[2])
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else problem
        raise InputError(
            f"the toolchain {toolchain.name}: cannot run {toolchain.python}: {cause}", toolchain.where
        ) from None
    return version, {name: each for name, each in found.items() if name != "null"}, runtimes


def _commit(toolchain: Toolchain, origins: list[dict[str, Any]], root: str) -> str:
    """Return that of a package from Git, or of a checkout among its folders that is not the zoo's own."""
    if from_git := next((each["vcs_info"]["commit_id"] for each in origins if "vcs_info" in each), None):
        return str(from_git)
    editable = [each["url"].removeprefix("file://") for each in origins if each.get("dir_info", {}).get("editable")]
    folders = [path if os.path.isdir(path) else os.path.dirname(path) for path in (*toolchain.inputs, *editable)]
    zoos = commit_of(root) if folders and root else None
    return next((commit for commit in map(commit_of, folders) if commit and commit != zoos), "")
