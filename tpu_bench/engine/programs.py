"""Finds programs and Python packages, and tells one build of them from another by content."""

from __future__ import annotations

import glob
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache

from tpu_bench.engine.contents import Contents, stamps_under
from tpu_bench.engine.memo import remembered
from tpu_bench.engine.step import PYTHON
from tpu_bench.system.files import data_digest, text_digest

OWN_PROGRAMS = os.path.dirname(sys.executable)
LIBRARY = re.compile(r"\.so(\.[\d.]+)?$")
# Machines of one farm are seldom at the same patch level, so these do not tell one kind of worker from another.
C_RUNTIME = re.compile(r"/(ld-[\w.-]*|lib(c|m|mvec|dl|rt|util|pthread|gcc_s|stdc\+\+|nss_\w+))\.so[\d.]*$")

contents = Contents()  # of this machine's software, which no outdir owns


def search_path(configured: str | None = None) -> str:
    """The programs that pip put beside tpu-bench are found even if its environment is not activated."""
    return os.pathsep.join([configured or os.environ.get("PATH", os.defpath), OWN_PROGRAMS])


def has_program(program: str, configured_path: str | None = None) -> bool:
    return program == PYTHON or shutil.which(program, path=search_path(configured_path)) is not None


def find_program(name: str, path: str) -> str | None:
    """A relative path is not looked up: it starts at a step's folder."""
    if name == PYTHON:
        return sys.executable
    return shutil.which(name, path=path) if os.path.isabs(name) or "/" not in name else None


def interpreter_of(file: str) -> str | None:
    """Return what the kernel runs a program with: a script's interpreter, or the dynamic loader."""
    with suppress(OSError), open(file, "rb") as program:
        start = program.read(4096)
        pattern = rb"/[\w/.+-]*/ld[\w.+-]*\.so[\d.]*(?=\0)" if start.startswith(b"\x7fELF") else rb"(?<=\A#!)\s*/\S+"
        if found := re.search(pattern, start):
            return os.fsdecode(found[0].strip())
    return None


def files_of(program: str) -> list[str]:
    """Return a program, its interpreter and their libraries; for Python, also what lists each package's files."""
    files = [program]
    with suppress(OSError), open(program, "rb") as file:
        if script := re.match(rb"#!\s*(?:\S*/env\s+)?(\S+)", file.read(256)):
            files += filter(None, [find_program(os.fsdecode(script[1]), search_path())])
    return [*files, *libraries_of(files[-1:]), *_package_lists(files[-1])]


def _package_lists(python: str) -> list[str]:
    if not os.path.basename(python).startswith("python"):
        return []
    prefix = os.path.dirname(os.path.dirname(python))
    prefixes = [glob.escape(prefix), *["/usr/local"] * (prefix == "/usr")]
    return sorted(file for each in prefixes for file in glob.glob(f"{each}/lib/python3*/*-packages/*-info/RECORD"))


def libraries_of(binaries: Sequence[str]) -> list[str]:
    """Return the shared libraries that the loader would give them."""

    def ask_the_loader() -> list[str]:
        with suppress(OSError):
            listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, errors="replace").stdout
            return sorted(set(re.findall(r"(?m)^\t(?:\S+ => )?(/.*) \(0x", listing)))
        return []

    folders = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    names = [glob.glob(f"{glob.escape(folder)}/*.so*") for folder in folders if folder]
    stamp = data_digest([_stamps([*binaries, "/etc/ld.so.cache"]), names, os.environ.get("LD_PRELOAD")])
    return remembered(f"libraries {binaries} {folders}", stamp, ask_the_loader) if binaries else []


def identity(program: str, configured_path: str | None) -> str:
    """Return what workers must share for a program to count as the same, or nothing if it is not here."""
    if not (file := find_program(program, search_path(configured_path))):
        return ""
    return data_digest([_portable_digest(each) for each in files_of(file) if not C_RUNTIME.search(each)])[:12]


def _portable_digest(file: str) -> str:
    """pip writes the place of an environment into its programs, and so into the lists of its files."""
    if file.endswith("-info/RECORD"):
        with open(file, errors="replace") as lines:
            return data_digest(sorted(x for x in lines if "=" in x and not re.match(r"\.\./|[^,]*(-info/|\.pth,)", x)))
    with suppress(OSError), open(file, "rb") as program:
        if re.match(rb"#!/\S*python", program.readline(256)):
            return text_digest(program.read().decode(errors="surrogateescape"))
    return contents.digest(file)


@cache
def package_digest(*modules: str) -> str:
    """Return a digest of the modules that an import would find now, and of the libraries that they link to."""
    specs = [spec for module in modules if (spec := importlib.util.find_spec(module))]
    places = [place for spec in specs for place in spec.submodule_search_locations or filter(None, [spec.origin])]
    own = _stamps(places)
    libraries = [file for file in libraries_of(list(filter(LIBRARY.search, own))) if not C_RUNTIME.search(file)]

    def digest() -> str:
        return data_digest([list(map(contents.digest, places)), sorted(map(contents.digest, libraries))])

    return remembered(f"package {places}", data_digest([own, _stamps(libraries)]), digest)


def _stamps(paths: Iterable[str]) -> dict[str, str]:
    return {file: stamp for path in paths for file, stamp in stamps_under(path)}
