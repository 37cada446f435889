"""What the four stage commands share: their flags, and the way from those to planned work."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from tpu_bench.cli import flags, values
from tpu_bench.cli.cluster import add_cluster_flags, cluster_from
from tpu_bench.cli.output import print_json, report_broken
from tpu_bench.cli.performing import Epilogue, Judge, perform_work
from tpu_bench.engine.cache import Cache
from tpu_bench.engine.forecast import forecast
from tpu_bench.engine.needs import Hosts
from tpu_bench.errors import InputError, counted, note
from tpu_bench.plan import Options
from tpu_bench.stages.last_time import Failures
from tpu_bench.stages.work import Work, plan_work
from tpu_bench.tree import BuildTree, Selected
from tpu_bench.tree.sources import user_cache
from tpu_bench.tree.zoo import Zoo


def add_stage_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_selection_flags(parser)
    add = parser.add_argument_group("execution").add_argument
    flags.add_limit_flags(add)
    add("--timeout", metavar="SECONDS", type=values.seconds, help="limit for each step of a case that sets none")
    add("--force", action="store_true", help="run every step, changed or not")
    add("--dry-run", action="store_true", help="say what would run, and why")
    add("--rerun-failed", action="store_true", help="take the cases that failed last time")
    add("--strict", action="store_true", help="fail on a skipped case, and on an undecided comparison")
    add("--events", metavar="FILE", type=values.file_to_write, help="write every monitoring event, as JSON Lines")
    add("--exit-on-error", action="store_true", help="stop everything at the first failure")
    add(
        "--report",
        metavar="FILE",
        type=values.file_to_write,
        help="write the lists of cases that succeeded and failed, as JSON",
    )
    flags.add_json_flag(parser)
    add_cluster_flags(parser)


def run_stage(
    stage: str, args: argparse.Namespace, judge: Judge | None = None, epilogue: Epilogue | None = None, **options: Any
) -> int:
    """`epilogue` runs after the steps, while the outdir is still locked."""
    tree = flags.tree_from(args)
    selected = _last_failures(tree, stage, args) if args.rerun_failed else tree.select(flags.selection_from(args))
    if selected is None:
        note(f"nothing failed when `{stage}` last ran")
        return 0
    with cluster_from(args) as cluster:
        hosts = cluster or Hosts()
        work = plan_work(
            stage, selected, Options(args.timeout, flags.devices_from(args), strict=args.strict, hosts=hosts, **options)
        )
        if cluster and cluster.devices != {("0",)} and tree.mentions("devices"):
            raise InputError("$(devices) cannot follow the workers' --devices; a command has $TPU_BENCH_DEVICE")
        if cluster:
            configs = [tree.zoo.file.path, *dict.fromkeys(case.file for case in selected.cases)]
            cluster.prepare(work.steps.values(), _written_folders(tree.zoo, work), configs)
        if args.dry_run:
            return _dry_run(work, Cache(tree.zoo.outdir, cluster), args)
        return perform_work(tree, selected, work, cluster, args, judge, epilogue)


def _written_folders(zoo: Zoo, work: Work) -> list[Path]:
    shared = {path for step in work.steps.values() if step.shared for path in step.outputs}
    others = (zoo.data_dir, user_cache() / "downloads") if shared else ()
    return [zoo.outdir, *(folder for folder in others if any(path.startswith(f"{folder}/") for path in shared))]


def _last_failures(tree: BuildTree, stage: str, args: argparse.Namespace) -> Selected | None:
    if not (failures := Failures(tree.zoo.outdir, stage)).files:
        return None
    selection = flags.selection_from(args)
    if not flags.chooses_cases(args):
        selection = replace(selection, models=failures.files, ignore_missing=True, sharding=None)
    selected = failures.among(tree.select(selection))
    if not selected.cases and not selected.broken:
        raise InputError("--rerun-failed: none of last time's failures is selected; give the same --target and --set")
    return selected


def _dry_run(work: Work, cache: Cache, args: argparse.Namespace) -> int:
    reasons = forecast(list(work.steps.values()), cache, args.force)
    if args.json:
        steps = (work.steps[step] for step in reasons)
        print_json([{"id": step.id, "reason": reasons[step.id], "command": step.command_line} for step in steps])
    else:
        print("".join(f"{step}: {reason}\n" for step, reason in reasons.items()), end="", flush=True)
    note(f"{len(reasons):,} of {counted(len(work.steps), 'step')} would run")
    return report_broken(work.broken)
