"""`--explain`: explains a stage's red rows, and keeps that with them. It changes no verdict."""

from __future__ import annotations

import time
from dataclasses import replace

from msgspec import structs

from tpu_bench.engine.step import arguments_of, is_call_of
from tpu_bench.errors import BenchError, counted, note
from tpu_bench.pipeline.execute import Executor
from tpu_bench.pipeline.explaining.explain import DEFAULT_BUDGET, add_explaining
from tpu_bench.pipeline.explaining.workbench import Workbench
from tpu_bench.plan import Plan
from tpu_bench.results.explanation import ACCURACY, TIME, Explanation
from tpu_bench.results.group_results import GroupResults
from tpu_bench.results.outcomes import REGRESSION, Change, GateResult
from tpu_bench.results.record import OK, Record
from tpu_bench.stages.explaining import rows_of, why_no_rows
from tpu_bench.timing import TIME_SESSION
from tpu_bench.verdict.judge import judge
from tpu_bench.verdict.judgements import FAILED, Judgement

DEFAULT_NIGHTLY_BUDGET = 300.0


def explain_red_rows(executor: Executor, results: GroupResults) -> None:
    """The worst change goes first, since the budget may not last for all."""
    red = sorted(filter(_is_red, judge([results]).judgements), key=lambda x: -abs(getattr(x.detail, "change", 0) or 0))
    steps = {id(row): each.owed.step for case in results.cases for each in case.rows.values() for row in each.records}
    plans = {each.step.id: plan for plan in executor.work.plans for each in plan.measurements if each.step}
    rows: dict[str, list[Judgement]] = {}
    for each in (each for each in red if steps.get(id(each.row)) in plans):
        rows.setdefault(steps[id(each.row)], []).append(each)
    if rows:
        note(f"explaining {counted(len(rows), 'row')}")
    bench = Workbench(executor.cache, executor.site, executor.supervisor, executor.stop)
    deadline = time.monotonic() + (executor.options.explain_budget or DEFAULT_NIGHTLY_BUDGET)
    for done, (step, judgements) in enumerate(rows.items()):
        row, left = judgements[0].row, deadline - time.monotonic()
        assert row
        try:
            if left <= 0 or executor.stop.cause:
                raise BenchError(executor.stop.why() or "--explain-budget was spent on other rows")
            budget = min(DEFAULT_BUDGET, left / (len(rows) - done))
            found = _explain(bench, executor, plans[step], step, judgements, budget, results.baseline_label)
        except BenchError as error:
            found = Explanation(row.label, ACCURACY if row.is_accuracy else TIME, str(error), is_explained=False)
        executor.explain(step, row.key, replace(found.in_brief, row=row.label))


def _is_red(each: Judgement) -> bool:
    detail = each.detail
    is_wrong = isinstance(detail, GateResult) or (isinstance(detail, Change) and detail.verdict == REGRESSION)
    is_seen = Explanation.covers(getattr(detail, "metric", ""))
    return bool(each.outcome == FAILED and is_wrong and is_seen and each.row and each.row.status == OK)


def _explain(
    bench: Workbench,
    executor: Executor,
    measured: Plan,
    step: str,
    judgements: list[Judgement],
    budget: float,
    old: str,
) -> Explanation:
    record, plan = judgements[0].row, Plan(measured.case, measured.options)
    assert record
    if why := why_no_rows(plan):
        raise BenchError(why)
    row = next((each for each in rows_of(plan) if _is_same_variant(each.blank, record)), None)
    kind, timing = ACCURACY if record.is_accuracy else TIME, executor.work.steps[step]
    if not row or (why := row.why_not(kind, False)) or (kind == TIME and not is_call_of(timing, TIME_SESSION)):
        raise BenchError(why or "its backend measures it in a way of its own")
    args = structs.replace(row.args, flipped=[name for x in judgements for name in getattr(x.detail, "lost", ())][:64])
    if kind == TIME and any(isinstance(each.detail, Change) for each in judgements):
        aimed = {name: arguments_of(timing)[name] for name in ("stores", "baseline_build")}
        args = structs.replace(args, timing=structs.replace(args.timing, **aimed), against=old)
    else:  # a missed gate is not about the old side
        args = structs.replace(args, timing=structs.replace(args.timing, against=None))
    explaining = add_explaining(row._replace(args=args), kind, budget)
    plan.steps[explaining.id] = replace(explaining, timeout=120 + 4 * budget)
    # Building again might put another build in the place of the one that was measured.
    new = {name: each for name, each in plan.steps.items() if name not in executor.outcomes}
    plan.steps = {name: replace(x, needs=tuple(filter(new.__contains__, x.needs))) for name, x in new.items()}
    explaining = plan.steps[explaining.id]
    bench.execute([explaining], [plan])
    return bench.result(explaining, plan, Explanation)


def _is_same_variant(blank: Record, row: Record) -> bool:
    return blank.prec == row.prec and (row.is_accuracy or blank.key.threads == row.key.threads)
