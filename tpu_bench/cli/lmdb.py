"""`tpu-bench lmdb`"""

from __future__ import annotations

import argparse

from tpu_bench.cli.stage import add_stage_flags, stage_main


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_stage_flags(parser)


def main(args: argparse.Namespace) -> int:
    return stage_main("lmdb", args)
