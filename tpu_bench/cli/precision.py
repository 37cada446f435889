"""`tpu-bench precision`"""

from __future__ import annotations

import argparse

from tpu_bench.cli import flags, values
from tpu_bench.cli.judging import Judgement, add_judging_flags
from tpu_bench.cli.stage import add_stage_flags, run_stage


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--limit", metavar="N", type=values.count, help="score at most N samples, spread over the set")
    flags.add_board_flag(parser.add_argument)
    add_judging_flags(parser)
    add_stage_flags(parser)


def main(args: argparse.Namespace) -> int:
    return run_stage("precision", args, Judgement, limit=args.limit, board=args.board)
