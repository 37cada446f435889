"""A toolchain as a root's `toolchains` names it. Nothing here makes or runs one."""

from __future__ import annotations

import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tpu_bench.errors import InputError, Location
from tpu_bench.system.files import data_digest, file_digest
from tpu_bench.system.redaction import remember_secrets
from tpu_bench.tree import checks, values
from tpu_bench.tree.loader import Node
from tpu_bench.tree.sources import user_cache

FOLDER = "toolchains"  # in an outdir, for their builds; in the user's cache, for the environments that pip fills


@dataclass(frozen=True)
class Toolchain:
    name: str
    where: Location
    pip: tuple[str, ...] = ()  # lines of a requirements file, with absolute paths
    given_python: str = ""  # with `pip`: the one to make the environment from
    given_env: tuple[tuple[str, str], ...] = ()
    inputs: tuple[str, ...] = ()

    @cached_property
    def folder(self) -> Path | None:
        """Equal requirements share one environment. A local wheel or project counts by its content."""
        if not self.pip:
            return None
        files = [x for path in local_paths(self.pip) for x in (sorted(path.rglob("*")) if path.is_dir() else [path])]
        sources = [x for x in files if x.is_file() and not _BUILD_PRODUCTS.search(str(x))]
        base = os.path.realpath(self.given_python or sys.executable)
        key = data_digest([self.pip, list(map(file_digest, sources)), base, sysconfig.get_platform()])
        return user_cache() / FOLDER / key[:16]

    @property
    def python(self) -> str:
        """Empty if it has none of its own."""
        return str(self.folder / "bin" / "python") if self.folder else self.given_python

    @cached_property
    def env(self) -> Mapping[str, str]:
        env = dict(self.given_env)
        path, programs = env.get("PATH", os.environ.get("PATH", os.defpath)), os.path.dirname(self.python)
        is_an_environment = self.folder or (programs and programs not in ("/bin", "/usr/bin", "/usr/local/bin"))
        return env | ({"PATH": os.pathsep.join([programs, path])} if is_an_environment else {})

    @property
    def for_its_python(self) -> Mapping[str, str]:
        """Our own PYTHONPATH might hold another build of its runtime."""
        return {**({"PYTHONPATH": "", "PYTHONHOME": ""} if self.python else {}), **self.env}


_BUILD_PRODUCTS = re.compile(r"/(\.git|__pycache__|build|[^/]+\.egg-info)/(?!.*\.whl$)")


def local_paths(requirements: tuple[str, ...]) -> list[Path]:
    words = (word.removeprefix("file://") for line in requirements for word in re.split(r"[\s=\[]+", line))
    return [Path(word) for word in words if os.path.isabs(word) and os.path.exists(word)]


@checks.like(checks.text)
def _requirement(node: Node, key: str) -> str:
    def located(word: re.Match[str]) -> str:
        path = os.path.normpath(os.path.join(node.home, os.path.expanduser(word[0])))
        return path if re.search(r"/|^\.|\.(whl|txt|in|gz|zip|lock)$", word[0]) and os.path.exists(path) else word[0]

    line = checks.matching(r"[^\n]*\S[^\n]*", "a requirement such as onnxruntime==1.26.0")(node, key)
    for password in re.findall(r"://(?:[^/@\s:]*:)?([^/@\s]+)@", line):
        remember_secrets("secret", password)
    return re.sub(r"[^\s=\[]+", located, line.strip())


@checks.like(checks.text)
def _python(node: Node, key: str) -> str:
    """Links are not followed: an environment's Python is a link to one that lacks its packages."""
    name = checks.text(node, key)
    return checks.path(node, key) if "/" in name else os.path.abspath(found) if (found := shutil.which(name)) else name


TOOLCHAIN = checks.fields(
    {
        "pip": checks.some_of(_requirement),
        "python": _python,
        "env": values.environment,
        "inputs": checks.list_of(checks.path),
    }
)


def toolchain_of(name: str, node: Node) -> Toolchain:
    """`node` is expanded. With no option at all, it is tpu-bench's own software under a name."""
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name):
        raise InputError(f"a toolchain's name takes letters, digits and ._+-, not {name!r}", node.where)
    given = TOOLCHAIN(node, f"toolchains.{name}")
    pip, env, inputs = tuple(given.get("pip", ())), tuple(given.get("env", {}).items()), tuple(given.get("inputs", ()))
    return Toolchain(name, node.where, pip, given.get("python", ""), env, inputs)
