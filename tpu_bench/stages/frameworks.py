"""Steps that bring a PyTorch or JAX model to this machine, and convert it to ONNX."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec import structs

from tpu_bench.data import SNAPSHOT_LISTING, SnapshotArgs
from tpu_bench.engine.step import ALL_CORES, call
from tpu_bench.errors import InputError, Location, note, short_path
from tpu_bench.models import EnvironmentArgs, FrameworkArgs, Request, weights_file
from tpu_bench.models.environments import MADE, is_made, made
from tpu_bench.plan import Plan, versions
from tpu_bench.system.files import GIB, MIB, data_digest
from tpu_bench.system.python_files import python_name
from tpu_bench.tree.model_source import JAX, TORCH, Source
from tpu_bench.tree.sources import user_cache
from tpu_bench.tree.toolchains import Toolchain

_PINS = {
    TORCH: ("torch==2.13.0", "onnxscript==0.7.2", "transformers==5.27.1", "timm==1.0.32", "torchvision==0.28.0"),
    JAX: ("jax==0.10.2", "jax2onnx==0.17.1"),
}
_SIZES = {TORCH: "1.4 GB with PyTorch's CPU build, and about 6 GB with CUDA's libraries", JAX: "1.1 GB"}


def snapshot_of(model: Mapping[str, Any]) -> SnapshotArgs:
    repository, revision = model["hub"], model["revision"]
    folder = user_cache() / "downloads" / "hub" / repository.replace("/", "--") / revision / "files"
    return SnapshotArgs(folder, repository, revision)


def fetch_source(plan: Plan, source: Source, where: Location) -> tuple[dict[str, Any], list[Path]]:
    """Return what the framework's process takes, and the files that this names."""
    if "hub" in source.options:
        args = snapshot_of(source.options)
        title, outputs = (
            f"download-{args.folder.parent.parent.name}-{args.revision[:8]}",
            [args.folder, args.folder.with_name(SNAPSHOT_LISTING)],
        )
        plan.add_shared(title, call("tpu_bench.data.snapshot:download", args), outputs=outputs, memory=300 * MIB)
        return {**source.options, "folder": str(args.folder)}, [args.folder]
    function = python_name(source.options.get("torch") or source.options.get("jax") or "")
    if not (path := Path(function.file) if function else Path(source.options["folder"], "config.json")).is_file():
        raise InputError(f"{short_path(path)} does not exist", where)
    return source.options, [path if function else path.parent]


def converters_packages(source: Source) -> list[str]:
    needed = [_package(pin) for pin in _PINS[source.format]]
    return needed[:2] if "torch" in source.options else needed


def own_toolchain(source: Source) -> Toolchain:
    """The case's `pip` replaces our pins of the same packages. torchvision's goes with PyTorch's."""
    extra = source.options.get("pip", [])
    named = {*map(_package, extra)}
    named |= {"torchvision"} if "torch" in named else set()
    toolchain = Toolchain(
        source.format.lower(), Location(""), (*(x for x in _PINS[source.format] if _package(x) not in named), *extra)
    )
    if toolchain.folder and not is_made(toolchain.folder):
        note(f"{source.format} gets a toolchain of its own in {toolchain.folder}, once: {_SIZES[source.format]}")
    return toolchain


@contextmanager
def converters_python(source: Source) -> Iterator[str]:
    """For `init`, which has no steps."""
    if versions(*converters_packages(source)):
        yield sys.executable
    else:
        with made(toolchain := own_toolchain(source)):
            yield toolchain.python


def _package(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower()


def add_conversion(plan: Plan, source: Source, request: Request, downloads: list[Path]) -> FrameworkArgs:
    """All targets that ask for the same conversion share it. It is no part of their toolchain."""
    case, packages = plan.case, converters_packages(source)
    described, inputs = fetch_source(plan, source, Location(*request.model_at))
    tools, python = [plan.software("onnx")], sys.executable
    if "pip" not in source.options and (ours := plan.find(", ".join(packages), versions, *packages)).answer:
        tools.append(ours)
    else:
        toolchain = own_toolchain(source)
        mark, python = Path(str(toolchain.folder), MADE), toolchain.python
        command = call("tpu_bench.models.environments:make", EnvironmentArgs(toolchain.name, toolchain.pip))
        plan.add_shared(
            f"toolchain-{toolchain.name}-{mark.parent.name[:8]}", command, outputs=[mark], memory=GIB, timeout=None
        )
        inputs.append(mark)
    env, unplaced = case.get("build_env", {}), structs.replace(request, model_at=("", 0), values_at=("", 0))
    named = {key: value for key, value in described.items() if key != "folder" or "hub" not in described}
    digest = data_digest(str([named, unplaced, env, downloads]).replace(str(case.root), ""))
    folder = case.workdir.with_name(f"converted-{digest[:8]}")
    args = FrameworkArgs(request, folder / "model.onnx", folder / "model.json", {}, source.format, described, python)
    plan.add_build(
        "convert",
        call("tpu_bench.models.conversion:convert", args),
        folder=folder,
        inputs=[*inputs, *downloads, *case.get("inputs", [])],
        outputs=[args.destination, args.facts],
        optional_outputs=(str(weights_file(args.destination)),),
        tools=tools,
        cores=ALL_CORES,
        watched="folder" not in described,
        in_toolchain=False,
    )
    return args
