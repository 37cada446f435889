"""The files that a new zoo, or a new case, starts with."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path

from tpu_bench.errors import InputError, Location, warn
from tpu_bench.system.files import write_text
from tpu_bench.tree.config_file import CONFIG_NAME
from tpu_bench.tree.discovery import SKIPPED_IN_ROOT
from tpu_bench.tree.loader import Node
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

_CASE_CONFIG = """\
name: {name}
onnx: {onnx}
shapes:
  - {shape}{remark}
precisions: [FP32]

# For INT8 and for accuracy, add INT8 above and describe your images:
# input:
#   preprocess: image
#   source: ../images     # from this folder; it has a val.txt, or one folder for each class
#   store: pixels         # a fifth of the room, and the same scores
#   resize: {resize}
#   crop: {crop}
#   mean: [0.485, 0.456, 0.406]
#   std: [0.229, 0.224, 0.225]
# harness: {{type: topk}}
"""


def empty_zoo(root: Path) -> dict[Path, str]:
    ignore = {} if (root / ".gitignore").exists() else {root / ".gitignore": "/output/\n/data/\n"}
    return {root / CONFIG_NAME: _ROOT_CONFIG, **ignore}


def example_case(root: Path) -> dict[Path, str]:
    files = {root / "cases" / name: (bundled_root() / "cases" / name).read_text() for name in _EXAMPLE_FILES}
    return files | {root / "nightly.txt": "# One model a line, for `tpu-bench run --list nightly.txt`.\nresnet18\n"}


def onnx_case(folder: Path, name: str, model_file: Path) -> dict[Path, str]:
    from tpu_bench.models.onnx_file import declared_shape, graph_inputs, load_model  # loads onnx

    file_name(Node(name, "--name"), "name")
    if name in (*SKIPPED_IN_ROOT, *RESERVED_NAMES):
        raise InputError(f"tpu-bench has its own use for a folder named {name!r}; give another --name")
    inputs = graph_inputs(load_model(str(model_file)))
    declared = [declared_shape(value) for value in inputs]
    # A `?` fails the case until it is filled in: a guessed size would time the wrong work.
    shapes = [[size or ("?" if axis else 1) for axis, size in enumerate(shape)] for shape in declared]
    remark = ""
    if open_inputs := [value.name for value, shape in zip(inputs, declared, strict=True) if None in shape[1:]]:
        remark = "  # replace each ? with the size to measure"
        warn(
            f"the sizes of {', '.join(open_inputs)} are open; fill in `shapes`", Location(str(folder / CONFIG_NAME), 4)
        )
    values = {
        "name": name,
        "onnx": os.path.relpath(model_file, folder),
        "shape": shapes[0] if len(shapes) == 1 else shapes,
    }
    crop = next((shape[-2] for shape in declared[:1] if len(shape) == 4), None) or 224
    quoted = {key: json.dumps(value, ensure_ascii=False).replace("$(", "$$(") for key, value in values.items()}
    return {folder / CONFIG_NAME: _CASE_CONFIG.format(remark=remark, resize=crop * 8 // 7, crop=crop, **quoted)}


def write_new(files: Mapping[Path, str]) -> list[Path]:
    if existing := next((path for path in files if path.exists()), None):
        raise InputError("this exists already, so nothing was written", Location(str(existing)))
    for path, text in files.items():
        write_text(path, text)
    return list(files)
