"""Steps that bring a config's files to this machine."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tpu_bench.engine.step import call
from tpu_bench.errors import InputError, Location, short_path
from tpu_bench.files import MIB
from tpu_bench.plan import Plan
from tpu_bench.tree.sources import local_path


def fetch(plan: Plan, source: Mapping[str, Any], where: Location) -> Path:
    """Return a source's local path, adding the step that downloads it if it needs one."""
    path = local_path(source)
    if "sha256" in source:
        pinned = {key: source[key] for key in ("url", "hub", "file", "revision", "wheel", "sha256") if key in source}
        plan.add_shared(
            f"download-{path.name}-{source['sha256'][:8]}",
            call("tpu_bench.data.download:download", source=pinned, destination=path),
            outputs=[path],
            memory=200 * MIB,
        )
    elif not path.exists():
        raise InputError(f"{short_path(path)} does not exist", where)
    return path
