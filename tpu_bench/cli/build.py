"""`tpu-bench build`"""

from __future__ import annotations

import argparse

from tpu_bench.cli.stage import add_stage_flags, stage_main


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("SOPHGO chips").add_argument
    add("--time", action="store_true", help="NNTC: build for timing, calibrating on fake data")
    add("--clear-if-success", action="store_true", help="delete the *npz files of each case that was built")
    add_stage_flags(parser)


def main(args: argparse.Namespace) -> int:
    return stage_main("build", args)
