"""What the four stage commands share."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpu_bench.cli import flags
from tpu_bench.cli.cluster import add_cluster_flags, cluster_from
from tpu_bench.cli.judging import Judgement
from tpu_bench.cli.listening import listening
from tpu_bench.cli.output import print_json, report_broken
from tpu_bench.engine.cache import Cache
from tpu_bench.engine.execution import Execution, execute, this_machine
from tpu_bench.engine.forecast import forecast
from tpu_bench.engine.lock import locked_outdir
from tpu_bench.engine.needs import Hosts
from tpu_bench.engine.site import Site
from tpu_bench.engine.step import Outcome, Step
from tpu_bench.errors import InputError, counted, note, short_path
from tpu_bench.plan import Options
from tpu_bench.report.case_report import write_report
from tpu_bench.report.csv_file import write_csv
from tpu_bench.report.progress import showing_progress
from tpu_bench.report.summary import summary_data, summary_lines
from tpu_bench.report.tables import tables_of
from tpu_bench.report.terminal import results_text
from tpu_bench.report.trace import tracing
from tpu_bench.results.record import OK, Record
from tpu_bench.stages.keeping import begin_run
from tpu_bench.stages.last_time import Failures, Ledger
from tpu_bench.stages.resampling import MOST_PASSES, resample
from tpu_bench.stages.work import Work, WorkResult, plan_work, with_broken_rows
from tpu_bench.tree import BuildTree, Selected
from tpu_bench.tree.sources import user_cache
from tpu_bench.tree.zoo import Zoo

if TYPE_CHECKING:
    from tpu_bench.engine.cluster.client import Cluster

Epilogue = Callable[[WorkResult, Cache], None]


def add_stage_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_selection_flags(parser)
    add = parser.add_argument_group("execution").add_argument
    flags.add_limit_flags(add)
    add("--timeout", metavar="SECONDS", type=flags.seconds, help="limit for each step of a case that sets none")
    add("--force", action="store_true", help="run every step, changed or not")
    add("--dry-run", action="store_true", help="say what would run, and why")
    add("--rerun-failed", action="store_true", help="take the cases that failed last time")
    add("--strict", action="store_true", help="fail on a skipped case, and on an undecided comparison")
    add("--events", metavar="FILE", type=flags.file_to_write, help="write every monitoring event, as JSON Lines")
    add("--exit-on-error", action="store_true", help="stop everything at the first failure")
    add(
        "--report",
        metavar="FILE",
        type=flags.file_to_write,
        help="write the lists of cases that succeeded and failed, as JSON",
    )
    flags.add_json_flag(parser)
    add_cluster_flags(parser)


def run_stage(stage: str, args: argparse.Namespace, epilogue: Epilogue | None = None, **options: Any) -> int:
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
        if cluster:
            configs = [tree.zoo.file.path, *dict.fromkeys(case.file for case in selected.cases)]
            cluster.prepare(work.steps.values(), _written_folders(tree.zoo, work), configs)
        if args.dry_run:
            return _dry_run(work, Cache(tree.zoo.outdir, cluster), args)
        return _run(tree, selected, work, cluster, args, epilogue)


def _written_folders(zoo: Zoo, work: Work) -> list[Path]:
    shared = {path for step in work.steps.values() if step.shared for path in step.outputs}
    others = (zoo.data_dir, user_cache() / "downloads") if shared else ()
    return [zoo.outdir, *(folder for folder in others if any(path.startswith(f"{folder}/") for path in shared))]


def _run(
    tree: BuildTree,
    selected: Selected,
    work: Work,
    cluster: Cluster | None,
    args: argparse.Namespace,
    epilogue: Epilogue | None,
) -> int:
    stage, outdir, started = work.stage, tree.zoo.outdir, time.monotonic()
    if work.broken and (not work.steps or args.exit_on_error):
        if args.report:
            write_report(args.report, WorkResult(Work(stage, broken=work.broken), {}, None))
        return report_broken(work.broken)

    judgement = (
        Judgement(begin_run(tree, selected, work, args.tag, args.rerun_failed), args) if "baseline" in args else None
    )
    with locked_outdir(outdir, stage) as lock, listening(tree.zoo, args.events):
        cache = Cache(outdir, cluster)
        site = partial(cluster.site, cache, outdir) if cluster else lambda: this_machine(flags.limits_from(args), lock)
        ledger = Ledger(outdir, work, carry_on=args.rerun_failed)
        with tracing(outdir / "logs" / f"{stage}.trace.json", stage):
            result = _perform(work, cache, ledger, site, judgement, args)
        files = _write_tables(outdir, ledger.close(), result)
        if judgement:
            judgement.conclude(result)
            ledger.count_as_failed(judgement.failed_cases(result))
            files += [judgement.run.folder] if judgement.run.folder.exists() else []
        if args.report:
            write_report(args.report, result)
        if epilogue:
            epilogue(result, cache)
    return _announce(result, judgement, files, time.monotonic() - started, args.json)


def _perform(
    work: Work,
    cache: Cache,
    ledger: Ledger,
    site: Callable[[], AbstractContextManager[Site]],
    judgement: Judgement | None,
    args: argparse.Namespace,
) -> WorkResult:
    def step_ended(step: Step, outcome: Outcome) -> None:
        work.step_ended(step, outcome)
        ledger.step_ended(step, outcome)

    def perform(steps: list[Step], ended: Callable[[Step, Outcome], None] = lambda *_: None) -> Execution:
        with showing_progress(work.stage), site() as place:
            return execute(steps, cache, place, work.step_starting, ended, args.force, args.exit_on_error)

    done = perform(list(work.steps.values()), step_ended)
    result = WorkResult(work, done.outcomes, done.signal)
    for _ in range(MOST_PASSES):
        if not judgement or not (suspects := judgement.suspects(result)):
            break
        note(f"timing {counted(len(suspects), 'row')} again, which may have got slower")
        result = resample(result, suspects, perform, step_ended)
    return result


def _announce(result: WorkResult, judgement: Judgement | None, files: list[Path], seconds: float, as_json: bool) -> int:
    code = result.exit_code or (judgement.exit_code if judgement else 0)
    if as_json:
        print_json(
            summary_data(result)
            | {"exit_code": code}
            | ({"run": judgement.run.id, **judgement.to_json()} if judgement else {})
        )
    elif result.records:
        print(results_text(result.records), flush=True)
        if judgement:
            judgement.print_comparison()
    for line in [*(f"wrote {short_path(file)}" for file in files), *summary_lines(result, seconds)]:
        print(line, file=sys.stderr)
    if judgement:
        judgement.print_failures()
    return code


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


def _write_tables(outdir: Path, records: list[Record], result: WorkResult) -> list[Path]:
    """An invocation that was stopped before it measured anything leaves the earlier tables alone."""
    if result.signal and not any(record.status == OK for record in records):
        return []
    tables = {
        outdir / f"{table}.csv": rows for table, rows in tables_of(with_broken_rows(records, result.work)).items()
    }
    for path, rows in tables.items():
        write_csv(path, rows)
    return list(tables)
