"""`tpu-bench history`"""

from __future__ import annotations

import argparse

from tpu_bench.cli import flags
from tpu_bench.cli.output import print_json
from tpu_bench.errors import note
from tpu_bench.report.terminal import aligned
from tpu_bench.results.history import Run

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
                f"{len(run.scope.cases):,}",
                (run.about.get("commit") or "-")[:10],
                " ".join([*run.tags, *_remarks(run)]),
            )
            for run in runs
        ]
        print(aligned([("run", "targets", "cases", "commit", "tags"), *rows]))
    else:
        note("there is no run yet; `run` and `precision` keep one each time")
    return 0


def _remarks(run: Run) -> list[str]:
    shard = [f"(shard {run.shard[0]}/{run.shard[1]})"] if run.shard else []
    return shard + ["(rerun)"] * bool(run.completes) + ["(interrupted)"] * run.interrupted
