"""The files that a new zoo, or a new case, starts with."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tpu_bench.errors import InputError, Location
from tpu_bench.system.files import write_text
from tpu_bench.tree.config_file import CONFIG_NAME
from tpu_bench.tree.discovery import SKIPPED_IN_ROOT
from tpu_bench.tree.loader import Node, parse
from tpu_bench.tree.resolver import RESERVED_NAMES
from tpu_bench.tree.root import bundled_root
from tpu_bench.tree.values import file_name

_EXAMPLE_FILES = (
    *(f"export/{name}.py" for name in ("__main__", "graph", "resnet")),
    *(f"vision/classification/{folder}{CONFIG_NAME}" for folder in ("", "resnet18/")),
)

_ROOT_CONFIG = """\
# The root of a tpu-bench zoo. Any key here is a variable, $(key), for every case.
default_target: cpu
baseline: accepted  # a result that is worse stays red until `tpu-bench accept`
strict: true        # what could not be judged fails
"""


def empty_zoo(root: Path) -> dict[Path, str]:
    ignore = {} if (root / ".gitignore").exists() else {root / ".gitignore": "/output/\n/data/\n"}
    return {root / CONFIG_NAME: _ROOT_CONFIG, **ignore}


def example_case(root: Path) -> dict[Path, str]:
    files = {root / "cases" / name: (bundled_root() / "cases" / name).read_text() for name in _EXAMPLE_FILES}
    return files | {root / "nightly.txt": "# One model a line, for `tpu-bench run --list nightly.txt`.\nresnet18\n"}


def case_folder(root: Path, name: str) -> Path:
    file_name(Node(name, "--name"), "name")
    if name in (*SKIPPED_IN_ROOT, *RESERVED_NAMES):
        raise InputError(f"tpu-bench has its own use for a folder named {name!r}; give another --name")
    _refuse_existing([root / name / CONFIG_NAME])
    return root / name


def config_text(keys: Mapping[str, Any]) -> str:
    """A name or a label stays text, whatever it holds."""
    lines = []
    for key, value in keys.items():
        if key in ("shapes", "requires"):
            lines += [f"{key}:", *(f"  - {_flow(each)}" for each in value)]
        elif key in ("input", "model") and isinstance(value, dict) and len(value) > 1:
            lines += [f"{key}:", *(f"  {name}: {_flow(each)}" for name, each in value.items())]
        else:
            lines.append(f"{key}: {_flow(value)}".rstrip())
    return "".join(f"{line}\n" for line in lines)


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_flow(name)}: {_flow(each)}' for name, each in value.items())}}}"
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, str) and re.fullmatch(r"[a-zA-Z.][\w./-]*", value) and parse(value, "")[0].data == value:
        return value
    return "" if value is None else json.dumps(value, ensure_ascii=False).replace("$(", "$$(")


def _refuse_existing(files: Iterable[Path]) -> None:
    if existing := next((path for path in files if path.exists()), None):
        raise InputError("this exists already, so nothing was written", Location(str(existing)))


def write_new(files: Mapping[Path, str]) -> list[Path]:
    _refuse_existing(files)
    for path, text in files.items():
        write_text(path, text)
    return list(files)
