"""Steps that bring a config's files to this machine."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tpu_bench.data import DownloadArgs
from tpu_bench.engine.step import call
from tpu_bench.errors import InputError, Location, short_path
from tpu_bench.plan import Plan
from tpu_bench.system.files import MIB
from tpu_bench.tree.sources import local_path


def fetch(plan: Plan, source: Mapping[str, Any], where: Location) -> Path:
    """Return a source's local path, adding the step that downloads it if it needs one."""
    path = local_path(source)
    # The variable of a download holds only its path.
    source = next((each for each in plan.case.get("downloads", {}).values() if local_path(each) == path), source)
    if "sha256" in source:
        args = DownloadArgs(path, **{key: source[key] for key in DownloadArgs.__struct_fields__ if key in source})
        command = call("tpu_bench.data.download:download", args)
        plan.add_shared(f"download-{path.name}-{args.sha256[:8]}", command, outputs=[path], memory=200 * MIB)
    elif not path.exists():
        raise InputError(f"{short_path(path)} does not exist", where)
    return path


def fetch_downloads(plan: Plan) -> list[Path]:
    case = plan.case
    return [fetch(plan, file, case.where("downloads", name)) for name, file in case.get("downloads", {}).items()]
