"""The first build step for a `.tflite` file: settles its shapes, and notes its facts."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from tpu_bench.errors import Location, locating
from tpu_bench.models import FixShapesArgs, Request
from tpu_bench.models.facts import check_precision, facts_of
from tpu_bench.models.formats.litert import ports
from tpu_bench.models.formats.precision import precision_of
from tpu_bench.models.shapes import settle
from tpu_bench.runtimes.declared import Declared
from tpu_bench.system.files import atomic_write, write_json
from tpu_bench.tree.model_source import LITERT


def fix_shapes(args: FixShapesArgs) -> None:
    write_json(args.facts, examine(args.source, args.request) | args.about_samples)
    with atomic_write(args.destination) as partial:
        shutil.copyfile(args.source, partial)


def declared_inputs(file: Path) -> list[Declared]:
    """The file has a 1 for each open size, which is no example of it."""
    return [
        Declared(x.name, [None if size < 0 else size for size in x.signature], x.dtype, None, 0, x.scale, x.zero_point)
        for x in ports(file)[0]
    ]


def examine(file: Path, request: Request) -> dict[str, Any]:
    inputs = declared_inputs(file)
    check_precision(precision_of(file, LITERT), request)
    with locating(Location(str(file))):
        return facts_of(inputs, *settle(inputs, [None] * len(inputs), request), request)
