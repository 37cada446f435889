"""`tpu-bench history`"""

from __future__ import annotations

import argparse
from typing import Any

from tpu_bench.cli import flags
from tpu_bench.cli.output import print_json
from tpu_bench.errors import note
from tpu_bench.report.terminal import aligned
from tpu_bench.results.run import Run

USAGE = ""


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_json_flag(parser)
    flags.add_zoo_flags(parser)


def main(args: argparse.Namespace) -> int:
    runs = flags.options_from(args).history().runs
    if args.json:
        print_json(list(map(_data, runs)))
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


def _data(run: Run) -> dict[str, Any]:
    scope = {"targets": run.scope.targets, "cases": run.scope.cases}
    scope_of_zoo = {"left_out": None if run.scope.patterns else run.scope.left_out}
    names = ("folder", "id", "stage", "started", "tags", "interrupted", "about", "sequence", "continues")
    return {name: getattr(run, name) for name in names} | {"scope": scope | scope_of_zoo}


def _remarks(run: Run) -> list[str]:
    shard = [f"(shard {run.shard[0]}/{run.shard[1]})"] if run.shard else []
    state = ["(damaged)"] if run.damage else ["(interrupted)"] * run.interrupted
    return shard + ["(rerun)"] * run.is_rerun + state
