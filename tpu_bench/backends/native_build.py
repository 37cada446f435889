"""The `build` step of a backend that runs a model in its own format. The artifact is the file, or the recipe."""

from __future__ import annotations

import shutil

from tpu_bench.backends import BuildArgs
from tpu_bench.models.trial import try_out
from tpu_bench.runtimes.framework import compiler_cache
from tpu_bench.system.files import atomic_write, read_json, write_json


def build(args: BuildArgs) -> None:
    shutil.rmtree(compiler_cache(args.artifact), ignore_errors=True)
    if args.source.suffix == ".recipe":
        write_json(args.artifact, read_json(args.source) | {"precision": args.prec})
    else:
        with atomic_write(args.artifact) as partial:
            shutil.copyfile(args.source, partial)
    try_out({**args.session, "artifact": args.artifact}, args.facts, args.prec, args.artifact)
