"""The releases or commits between two ends, and the toolchain that each one gives."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from tpu_bench.engine.logs import last_lines
from tpu_bench.errors import InputError, note, short_path, suggestion
from tpu_bench.system.git import without_a_repository
from tpu_bench.system.redaction import redact, redact_file
from tpu_bench.tree.toolchains import Toolchain

_INDEX_OPTION = re.compile("-[if]|--(index-url|extra-index-url|find-links|no-index|trusted-host|pre)")


class Candidates(Protocol):
    names: list[str]  # from the good end to the bad one

    def toolchain(self, name: str, folder: Path, lock: int) -> Toolchain:
        """Raise InputError if it does not build. `folder` is the bisection's own."""

    def title(self, name: str) -> str: ...


class Releases:
    def __init__(self, package: str, good: str, bad: str, base: Toolchain) -> None:
        """`base` gives the other requirements, the index and the environment."""
        if not (named := re.fullmatch(r"([A-Za-z0-9][\w.-]*)(\[[\w,.-]+\])?", package)):
            raise InputError(f"--package takes a package's name, not {package!r}")
        self._package, self._name, self._base = package, named[1], base
        versions = self._versions(with_previews=bool(re.search("[a-z]", good + bad)))
        first, last = (self._place(version, versions) for version in (good, bad))
        self.names = versions[first : last + 1] if first <= last else versions[last : first + 1][::-1]

    def toolchain(self, name: str, folder: Path, lock: int) -> Toolchain:
        same = re.compile(re.sub(r"[-_.]+", "[-_.]+", self._name) + r"(?![\w.-])", re.IGNORECASE)
        others = (line for line in self._base.pip if not same.match(line))
        return replace(self._base, name=re.sub(r"[^\w.+-]", "_", name), pip=(*others, f"{self._package}=={name}"))

    def title(self, name: str) -> str:
        return f"{self._name} {name}"

    def _versions(self, with_previews: bool) -> list[str]:
        options = [word for line in self._base.pip if _INDEX_OPTION.match(line) for word in shlex.split(line)]
        python = ["--python", self._base.given_python] if self._base.given_python else []
        command = [sys.executable, "-m", "pip", *python, "index", "versions", self._name, *options]
        env = {**os.environ, **dict(self._base.given_env), "PIP_NO_INPUT": "1"}
        done = subprocess.run([*command, *["--pre"] * with_previews], capture_output=True, text=True, env=env)
        if not (listed := re.search("(?m)^Available versions: (.+)", done.stdout)):
            cause = redact(done.stderr).strip().rpartition("\n")[2]
            raise InputError(f"cannot list the releases of {self._name}: {cause}")
        return listed[1].strip().split(", ")[::-1]

    def _place(self, version: str, versions: Sequence[str]) -> int:
        plain = [re.sub(r"(\.0+)+$", "", each) for each in (*versions, version.removeprefix("v"))]
        if plain[-1] not in plain[:-1]:
            raise InputError(f"{self._name} has no release {version} for this Python{suggestion(version, versions)}")
        return plain.index(plain[-1])


class Commits:
    """Each is built in a clone of its own, so the user's checkout is only read."""

    def __init__(self, repository: Path, command: str, good: str, bad: str, base: Toolchain) -> None:
        self._repository, self._command, self._base = repository.absolute(), command, base
        self._repository = Path(self._git("rev-parse", "--show-toplevel"))
        self._given = os.path.abspath(repository)
        self._inside = os.path.relpath(repository.resolve(), self._repository)
        first, last = (self._git("rev-parse", "--verify", "--end-of-options", f"{x}^{{commit}}") for x in (good, bad))
        if self._git("merge-base", first, last) != first:
            raise InputError(f"--good {good} is no ancestor of --bad {bad}")
        # A merge stands for its whole branch, whose own commits need not work by themselves.
        self.names = [
            first,
            *self._git("rev-list", "--first-parent", "--ancestry-path", "--reverse", f"{first}..{last}").split(),
        ]
        self.names += [last] * (self.names[-1] != last)

    def toolchain(self, name: str, folder: Path, lock: int) -> Toolchain:
        checkout, environment = (folder / "commits" / name[:12] / part for part in ("source", "environment"))
        here = Path(os.path.normpath(checkout / self._inside))

        places = {self._given: str(here), str(self._repository): str(checkout)}
        theirs = re.compile(f"({'|'.join(map(re.escape, sorted(places, key=len, reverse=True)))})(?![\\w.-])")

        def moved(text: str) -> str:
            return theirs.sub(lambda match: places[match[0]], text)

        env = {variable: moved(value) for variable, value in self._base.env.items()}
        env["PATH"] = os.pathsep.join([str(here / "bin"), str(here), env.get("PATH", os.environ.get("PATH", ""))])
        python = str(environment / "bin" / "python")
        toolchain = Toolchain(
            name[:12], self._base.where, (), python, tuple((env | {"TPU_BENCH_COMMIT": name}).items())
        )
        if not (mark := checkout.with_name("built")).exists():
            self._build(name, checkout, here, environment, toolchain, lock)
            mark.touch()
        return toolchain

    def title(self, name: str) -> str:
        return self._git("show", "--no-patch", "--format=%h %s", name)

    def _build(self, name: str, checkout: Path, here: Path, environment: Path, toolchain: Toolchain, lock: int) -> None:
        note(f"building {self.title(name)}")
        shutil.rmtree(checkout.parent, ignore_errors=True)
        self._git("clone", "--quiet", "--shared", "--no-checkout", str(self._repository), str(checkout))
        self._git("-C", str(checkout), "checkout", "--quiet", "--detach", name)
        _make_overlay(self._base.python or sys.executable, environment, here)
        # What the overlay shows must not count as installed.
        env = {**without_a_repository(), **toolchain.env, "VIRTUAL_ENV": str(environment), "PREFIX": str(environment)}
        env["PIP_IGNORE_INSTALLED"] = "1"
        with (log := checkout.parent.parent / f"{name[:12]}.log").open("wb") as file:
            code = subprocess.call(
                self._command,
                shell=True,
                cwd=here,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                pass_fds=[lock],
            )
        redact_file(str(log))
        if code:
            raise InputError(
                f"--build ended with exit code {code} ({short_path(log)}): {' '.join(last_lines(str(log), 3))}"
            )

    def _git(self, *words: str) -> str:
        try:
            done = subprocess.run(
                ["git", "-C", self._repository, *words],
                env=without_a_repository(),
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise InputError(f"--git takes the program git: {error.strerror}") from None
        if done.returncode:
            raise InputError(f"git {shlex.join(words)}: {done.stderr.strip() or 'it failed'}")
        return done.stdout.strip()


def _make_overlay(base: str, environment: Path, source: Path) -> None:
    """Make an empty environment. What is not installed in it is imported from the checkout, and else from `base`."""

    def sites(python: str | Path) -> list[str]:
        program = "import site; print(*site.getsitepackages(), sep='\\n')"
        return subprocess.run([python, "-c", program], capture_output=True, text=True, check=True).stdout.splitlines()

    try:
        subprocess.run([base, "-m", "venv", "--without-pip", environment], capture_output=True, check=True)
        own, theirs = sites(environment / "bin" / "python")[0], sites(base)
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(f"cannot make a Python environment from {base}: {error}") from None
    Path(own, "tpu-bench-bisect.pth").write_text("".join(f"{folder}\n" for folder in (source, *theirs)))
    (pip := environment / "bin" / "pip").write_text('#!/bin/sh\nexec "$(dirname "$0")/python" -m pip "$@"\n')
    pip.chmod(0o755)
