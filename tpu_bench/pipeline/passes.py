"""Runs a stage's steps, measures its doubtful rows again, and explains its red ones."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from tpu_bench.errors import counted, note
from tpu_bench.pipeline.execute import Executor
from tpu_bench.pipeline.explaining.nightly import explain_red_rows
from tpu_bench.pipeline.plan import Work
from tpu_bench.report.trace import step_spans, tracing
from tpu_bench.results.group_results import GroupResults, read_group
from tpu_bench.results.groups import RunGroup
from tpu_bench.results.run import KEPT_STAGES
from tpu_bench.verdict.judge import judge
from tpu_bench.verdict.judgements import FAILED, GATE

MOST_PASSES, MOST_SINGLE_PASSES = 2, 4  # in which doubtful rows are measured again; a single one adds just one run


def execute_passes(executor: Executor, group: RunGroup, outdir: Path) -> None:
    work, run = executor.work, executor.writer.run
    if work.broken and executor.options.exit_on_error:
        executor.stop("stopped by --exit-on-error")
    with tracing(outdir / "logs" / f"{work.stage}.trace.json", work.stage) if work.steps else nullcontext():
        executor.run_all()
        for done in range(MOST_SINGLE_PASSES if run.compared_with else 0):
            if executor.is_cut_short or not (steps := _doubtful_steps(read_own_group(group), work, done)):
                break
            note(f"timing {counted(len(steps), 'row')} again, which may have got slower")
            executor.time_again(steps)
        if (executor.options.explain or executor.options.explain_budget) and not executor.is_cut_short:
            explain_red_rows(executor, read_own_group(group))
    if not executor.is_cut_short:
        stages = ("build", work.stage) if work.steps and work.stage in KEPT_STAGES else ()
        spans = {stage: step_spans(outdir / "logs" / f"{stage}.trace.json") for stage in stages}
        executor.writer.finish({stage: each for stage, each in spans.items() if each})


def _doubtful_steps(results: GroupResults, work: Work, passes: int) -> list[str]:
    """A row that has missed a gate is left as it is, or the further runs might average the miss away."""
    judgements = judge([results]).judgements
    missed = {id(each.row) for each in judgements if (each.kind, each.outcome) == (GATE, FAILED)}
    wanting = (each for each in judgements if each.needs_samples and id(each.row) not in missed)
    doubtful = {id(x.row) for x in wanting if passes < MOST_PASSES or not getattr(x.detail, "interval", None)}
    failed = {name for case in results.cases for name, step in case.steps.items() if step.failed}
    rows = (x for case in results.cases for x in case.rows.values() if not x.is_dropped and x.owed.step not in failed)
    return [x.owed.step for x in rows if x.owed.step in work.steps and not doubtful.isdisjoint(map(id, x.records))]


def read_own_group(group: RunGroup) -> GroupResults:
    """A stage is judged from its files, as `report` judges it later. Only `report` can miss the other shards."""
    results = read_group(group)
    return replace(results, rules=replace(results.rules, partial=bool(results.missing_shards)))
