"""`tpu-bench build`"""

from __future__ import annotations

import argparse

from tpu_bench.cli.stage import add_stage_flags, run_stage
from tpu_bench.engine.cache import Cache
from tpu_bench.stages.work import WorkResult


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("SOPHGO chips").add_argument
    add("--time", action="store_true", help="NNTC: build for timing, calibrating on fake data")
    add("--clear-if-success", action="store_true", help="delete the *npz files of each case that was built")
    add_stage_flags(parser)


def main(args: argparse.Namespace) -> int:
    return run_stage("build", args, epilogue=_clear_npz_files if args.clear_if_success else None, time=args.time)


def _clear_npz_files(result: WorkResult, cache: Cache) -> None:
    for case in result.cases:
        for file in case.case.workdir.rglob("*npz") if case.succeeded else ():
            if file.is_file():
                cache.contents.clear(str(file))
