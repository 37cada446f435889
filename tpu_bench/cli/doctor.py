"""`tpu-bench doctor`"""

from __future__ import annotations

import argparse
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tpu_bench import __version__
from tpu_bench.backends import BACKENDS, Finding
from tpu_bench.cli import flags
from tpu_bench.cli.output import print_json
from tpu_bench.engine.watching import strace
from tpu_bench.errors import InputError, counted, size_text
from tpu_bench.models import environments
from tpu_bench.pipeline.kept import store_of
from tpu_bench.pipeline.toolchains.contents import contents_of
from tpu_bench.report.terminal import aligned
from tpu_bench.system import machine
from tpu_bench.system.files import folder_size
from tpu_bench.system.redaction import redact
from tpu_bench.tree.sources import user_cache
from tpu_bench.tree.zoo import Zoo

USAGE = ""
_LIBRARIES = ("numpy", "onnx", "onnxruntime", "lmdb", "PIL.Image", "huggingface_hub", "safetensors", "filelock", "pip")


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_zoo_flags(parser)
    flags.add_json_flag(parser)


def main(args: argparse.Namespace) -> int:
    zoo = flags.options_from(args).zoo()
    essential = list(_essentials(zoo))
    findings = [*essential, _watching(), *_backends(zoo), *_toolchains(zoo)]
    if args.json:
        print_json([finding._asdict() for finding in findings])
    else:
        print(
            aligned(
                [("ok" if finding.ok else "missing", finding.subject, redact(finding.detail)) for finding in findings]
            )
        )
    return 0 if all(finding.ok for finding in essential) else 1


def _essentials(zoo: Zoo) -> Iterator[Finding]:
    yield Finding("tpu-bench", True, f"{__version__} on Python {platform.python_version()} ({sys.executable})")
    resources = f"{counted(machine.usable_cores(), 'core')}, {size_text(machine.available_memory())} available"
    yield Finding("machine", True, f"{machine.processor_name()}, {resources}")
    # In a child, as steps do it: a broken library can crash its process.
    trial = subprocess.run([sys.executable, "-c", f"import {', '.join(_LIBRARIES)}"], capture_output=True, text=True)
    problem = trial.stderr.strip().rpartition("\n")[2] or f"importing them ends with exit code {trial.returncode}"
    yield Finding("libraries", not trial.returncode, f"{problem}; reinstall" if trial.returncode else "all load")
    yield Finding("zoo", True, str(zoo.root))
    for subject, folder in (("outdir", zoo.outdir), ("data", zoo.data_dir), ("downloads", user_cache())):
        yield _writable(subject, folder)


def _watching() -> Finding:
    problem = strace.why_unusable()
    detail = f"{problem}, so a config's build commands run every time" if problem else "watches build commands"
    return Finding("strace", not problem, detail)


def _writable(subject: str, folder: Path) -> Finding:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        return Finding(subject, False, f"{folder} is not writable")
    return Finding(subject, True, f"{folder} ({size_text(shutil.disk_usage(existing).free)} free)")


def _toolchains(zoo: Zoo) -> Iterator[Finding]:
    """None is made for this."""
    unnamed = set(environments.environments())
    for name in zoo.toolchain_names:
        try:
            folder = (toolchain := zoo.toolchain_named(name)).folder
            unnamed -= {folder}
            if folder and not environments.is_made(folder):
                yield Finding(f"toolchain {name}", True, f"{', '.join(toolchain.pip)}; it is made when first used")
                continue
            facts = contents_of(toolchain).facts
            place = f"{folder} ({size_text(folder_size(folder))})" if folder else toolchain.python
            about = facts.get("versions"), *(f"{x} {facts[x]}" for x in ("commit", "identity") if x in facts), place
            yield Finding(f"toolchain {name}", True, "; ".join(filter(None, about)))
        except InputError as error:
            yield Finding(f"toolchain {name}", False, error.message)
    for folder in sorted(unnamed):
        yield Finding(
            "other toolchain",
            True,
            f"{environments.requirements_in(folder)}; {folder} ({size_text(folder_size(folder))})",
        )
    if (store := store_of(zoo.outdir)).is_dir():
        yield Finding("kept builds", True, f"{store} ({size_text(folder_size(store))})")


def _backends(zoo: Zoo) -> Iterator[Finding]:
    for backend in dict.fromkeys(target.backend for target in zoo.targets.all()):
        targets = ", ".join(target.name for target in zoo.targets.all() if target.backend == backend)
        try:
            findings = BACKENDS.get(backend).diagnose()
        except InputError as error:
            findings = [Finding(backend, False, error.message)]
        yield from (finding._replace(detail=f"{finding.detail} [{targets}]") for finding in findings)
