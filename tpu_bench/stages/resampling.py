"""Times the rows that may have got slower once more, and adds the new samples to theirs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tpu_bench.engine.execution import Execution
from tpu_bench.engine.step import Outcome, Step
from tpu_bench.errors import warn
from tpu_bench.results.record import Record, load_records, save_records
from tpu_bench.results.sampling import pooled
from tpu_bench.stages.work import WorkResult

MOST_PASSES = 2


def resample(
    result: WorkResult,
    suspects: Sequence[Record],
    execute: Callable[[list[Step]], Execution],
    step_ended: Callable[[Step, Outcome], None],
) -> WorkResult:
    """A timing that fails this time loses nothing of what it had."""
    labels = {record.label for record in suspects}
    steps = (each.step for plan in result.work.plans for each in plan.measurements if each.step)
    measured = {step.id: load_records(step.outputs[0]) for step in steps if result.outcomes[step.id].succeeded}
    earlier = {step: rows for step, rows in measured.items() if any(row.label in labels for row in rows)}
    again = [replace(result.work.steps[step], needs=(), after=()) for step in earlier]
    done = execute(again)
    for step in again:
        rows = earlier[step.id]
        if (outcome := done.outcomes[step.id]).failed:
            warn(f"{step.id} could not be timed again, and keeps its first samples: {outcome.reason}")
        if outcome.succeeded:
            rows = [pooled(same_row) for same_row in zip(rows, load_records(step.outputs[0]), strict=True)]
        save_records(step.outputs[0], rows)
    for step in again:  # only now are all the rows of a case there again
        step_ended(step, result.outcomes[step.id])
    return WorkResult(result.work, result.outcomes, done.signal)
