"""`tune`, and its `--write`."""

from __future__ import annotations

from typing import NamedTuple

from tpu_bench.errors import InputError
from tpu_bench.explain import Tuned
from tpu_bench.pipeline.explaining.workbench import Workbench
from tpu_bench.pipeline.options import Options
from tpu_bench.results.outcomes import NOT_JUDGED, GateResult
from tpu_bench.stages.explaining import add_tuning, gates_left_by_tuning
from tpu_bench.tree import Case
from tpu_bench.tree.editing import set_option
from tpu_bench.verdict.judge import judge_tuning
from tpu_bench.verdict.judgements import Verdict

DEFAULT_TUNING_BUDGET = 600.0


class Tuning(NamedTuple):
    case: Case
    found: Tuned
    verdict: Verdict


def tune(bench: Workbench, budget: float) -> list[Tuning]:
    for case, why in bench.passed_over.items():
        raise InputError(f"{case}: {why}")
    rows = list({row.built.variant: row for row in bench.rows if not row.plan.case.has_a_past}.values())
    if not rows:
        raise InputError("a row with a past is only timed, so there is nothing to tune")
    steps = [add_tuning(row, budget / len(rows)) for row in rows]
    bench.execute(steps, [row.plan for row in rows])
    tunings = []
    for step, row in zip(steps, rows, strict=True):
        found, why = bench.result(step, row.plan, Tuned), "`tune` does not measure it"
        left = gates_left_by_tuning(row.plan.case)
        found.gates += (
            GateResult(row.blank.label, x.metric, NOT_JUDGED, text=f"{x.metric}: {why}", where=x.where) for x in left
        )
        tunings.append(Tuning(row.plan.case, found, judge_tuning(found.gates, found.problem)))
    return tunings


def write(tunings: list[Tuning], options: Options) -> list[str]:
    """Return the files that have changed. A config's shapes and targets share what any of them needs."""
    written = []
    for file in dict.fromkeys(each.case.file for each in tunings):
        own = [each for each in tunings if each.case.file == file]
        if any(each.found.added for each in own) and not any(each.verdict.exit_code for each in own):
            names = list(dict.fromkeys(name for each in own for name in each.found.keep_float))

            def read_back(file: str = file) -> list[Case]:
                selected = options.tree().select(options.selection())
                return [case for case in selected.cases if case.file == file]

            set_option([each.case for each in own], "calibration", "keep_float", names, read_back)
            written.append(file)
    return written
