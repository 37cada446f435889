"""Does a stage's work once it is planned: runs the steps, keeps the results, and announces them."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tpu_bench.cli import flags
from tpu_bench.cli.listening import listening
from tpu_bench.cli.output import print_json, report_broken, report_written
from tpu_bench.compat.case_report import write_report
from tpu_bench.engine.cache import Cache
from tpu_bench.engine.execution import Execution, execute, this_machine
from tpu_bench.engine.lock import locked_outdir
from tpu_bench.engine.site import Site
from tpu_bench.engine.step import Outcome, Step
from tpu_bench.errors import counted, note
from tpu_bench.report.csv_file import write_csv
from tpu_bench.report.progress import showing_progress
from tpu_bench.report.summary import summary_data, summary_lines
from tpu_bench.report.tables import tables_of
from tpu_bench.report.terminal import results_text
from tpu_bench.report.trace import tracing
from tpu_bench.results.record import OK, Record
from tpu_bench.stages.last_time import Ledger
from tpu_bench.stages.resampling import MOST_PASSES, resample
from tpu_bench.stages.work import Work, WorkResult, with_broken_rows
from tpu_bench.tree import BuildTree, Selected

if TYPE_CHECKING:
    from tpu_bench.cli.judging import Judgement
    from tpu_bench.engine.cluster.client import Cluster

Epilogue = Callable[[WorkResult, Cache], None]
Judge = Callable[[BuildTree, Selected, Work, argparse.Namespace], "Judgement"]


def perform_work(
    tree: BuildTree,
    selected: Selected,
    work: Work,
    cluster: Cluster | None,
    args: argparse.Namespace,
    judge: Judge | None,
    epilogue: Epilogue | None,
) -> int:
    stage, outdir, started = work.stage, tree.zoo.outdir, time.monotonic()
    judgement = judge(tree, selected, work, args) if judge else None
    if work.broken and (not work.steps or args.exit_on_error):
        result = WorkResult(Work(stage, broken=work.broken), {}, None)
        if judgement:  # with no run of tonight's, a report would pass on last night's
            judgement.conclude(result)
        if args.report:
            write_report(args.report, result)
        return report_broken(work.broken)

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
    else:
        if result.records:
            print(results_text(result.records), flush=True)
        if judgement:
            judgement.print_comparison()
    report_written(*files)
    for line in summary_lines(result, seconds):
        print(line, file=sys.stderr)
    if judgement:
        judgement.print_failures()
    return code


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
