"""`tpu-bench run`"""

from __future__ import annotations

import argparse

from tpu_bench.cli import flags
from tpu_bench.cli.stage import add_history_flags, add_stage_flags, stage_main


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("SOPHGO chips").add_argument
    flags.add_board_flag(add)
    add("--estimate", action="store_true", help="with no board, report the compiler's estimates")
    add("--cmodel", action="store_true", help="add the compiler's estimates as further columns")
    add("--use-cache", action="store_true", help="MLIR: read saved bmrt_test logs instead of running it")
    add("--parallel", nargs="?", const="true", metavar="true", help="BM1688: also time a copy on each core")
    add("--launch-time-csv", action="store_true", help="also write launch_time.csv")
    parser.add_argument(
        "--against", metavar="OLD", help="take turns with the builds of an outdir, a toolchain, a run or a tag"
    )
    add_history_flags(parser)
    add_stage_flags(parser)


def main(args: argparse.Namespace) -> int:
    return stage_main("run", args)
