"""Keeps each timed build by its content, so that a later run can take turns with it.

kept-builds/files/DIGEST    a hard link to an artifact's file, or else a copy
kept-builds/ID.json         a Build
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from tpu_bench.engine.programs import contents
from tpu_bench.errors import BenchError
from tpu_bench.system.files import write_text
from tpu_bench.system.redaction import redact

FOLDER = "kept-builds"


class Build(msgspec.Struct):
    files: dict[str, str]  # each one's digest, by its name
    session: dict[str, Any]  # its `artifact` is one of those names
    inputs: list[Any]  # as the model's facts have them
    runtime: dict[str, Any]  # a Runtime
    variables: dict[str, str]  # those that the runtime may read
    version: Literal[1] = 1


def files_of(artifact: Path) -> list[Path]:
    """Some formats keep their weights in a file beside it."""
    found = artifact.parent.glob(f"{artifact.stem}.*")
    return sorted(file for file in found if file.is_file() and file.suffix not in (".log", ".cmd", ".events"))


def keep(store: Path, name: str, build: Build, folder: Path) -> None:
    (store / "files").mkdir(parents=True, exist_ok=True)
    for file, digest in build.files.items():
        if contents.digest(str(kept := store / "files" / digest)) != digest:
            _link(folder / file, partial := kept.with_name(f".partial.{os.urandom(4).hex()}"))
            partial.replace(kept)
    write_text(store / f"{name}.json", redact(msgspec.json.encode(build).decode()), durable=False)


def restore(store: Path, name: str, folder: Path) -> Build:
    """Put a build's files in a folder, under their own names."""
    if not (build := _read(store / f"{name}.json")):
        raise BenchError("its build is not kept")
    for file, digest in build.files.items():
        if contents.digest(str(kept := store / "files" / os.path.basename(digest))) != digest:
            raise BenchError("its kept build is damaged")
        _link(kept, folder / os.path.basename(file))
    return build


def unneeded_files(store: Path, needed: Collection[str]) -> Iterator[Path]:
    builds: Mapping[Path, Build | None] = {x: _read(x) if x.stem in needed else None for x in store.glob("*.json")}
    yield from (file for file, build in builds.items() if not build)
    digests = {digest for build in builds.values() if build for digest in build.files.values()}
    yield from (file for file in store.glob("files/*") if file.name not in digests)


def _read(file: Path) -> Build | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=Build)
    return None


def _link(source: Path, destination: Path) -> None:
    try:
        os.link(os.path.realpath(source), destination)
    except OSError:
        shutil.copyfile(source, destination)
