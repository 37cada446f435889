"""`tpu-bench history`"""

from __future__ import annotations

import argparse

from tpu_bench.cli import flags
from tpu_bench.cli.output import print_json
from tpu_bench.errors import counted, note
from tpu_bench.report.terminal import aligned

USAGE = ""


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_json_flag(parser)
    flags.add_zoo_flags(parser)


def main(args: argparse.Namespace) -> int:
    runs = flags.history_from(args).runs
    if args.json:
        print_json([vars(run) | {"scope": vars(run.scope)} for run in runs])
    elif runs:
        rows = [
            (
                run.id,
                ",".join(run.scope.targets),
                counted(len(run.scope.cases), "case"),
                (run.about.get("commit") or "-")[:10],
                " ".join([*run.tags, *["(interrupted)"] * run.interrupted]),
            )
            for run in runs
        ]
        print(aligned(rows))
    else:
        note("there is no run yet; `run` and `precision` keep one each time")
    return 0
