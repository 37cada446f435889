"""One stage's work for a whole selection: planning it, doing it, and how each case fared."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from tpu_bench.engine.step import Outcome, Step
from tpu_bench.errors import InputError, counted, note
from tpu_bench.plan import Measurement, Options, Plan
from tpu_bench.results.record import Record, load_records
from tpu_bench.stages import plan_stage
from tpu_bench.tree import Case, Selected

_WHY_IDLE = {
    "build": "with nothing to build (an NNTC case needs --time, or `precision: true`)",
    "lmdb": "with no `input`",
    "run": "with nothing to time",
    "precision": "with no `harness`",
}


@dataclass
class Work:
    stage: str
    plans: list[Plan] = field(default_factory=list)
    broken: dict[str, InputError] = field(default_factory=dict)  # by config file

    @cached_property
    def steps(self) -> dict[str, Step]:
        """Each comes after those that it needs. One that several cases ask for is there once."""
        steps: dict[str, Step] = {}
        for plan in self.plans:
            steps.update({key: step for key, step in plan.steps.items() if key not in steps})
        return steps

    def react(self, step: Step, outcome: Outcome) -> None:
        for reaction in self._reactions.get(step.id, ()):
            reaction(outcome)

    @cached_property
    def _reactions(self) -> dict[str, list[Callable[[Outcome], None]]]:
        return {step: reactions for plan in self.plans for step, reactions in plan.on_outcome.items()}


def plan_work(stage: str, selected: Selected, options: Options) -> Work:
    work = Work(stage, broken=dict(selected.broken))
    idle: list[Plan] = []
    for case in selected.cases:
        try:
            case.get("xfail")  # so that a wrong one is reported now
            plan = plan_stage(stage, case, options)
            if plan.lacking:
                raise plan.lacking
        except InputError as error:
            work.broken.setdefault(case.file, error)
        else:
            (work.plans if plan.steps or plan.measurements else idle).append(plan)
    passed_over = f"passed over {counted(len(idle), 'case')} {_WHY_IDLE[stage]}"
    if not work.steps and not work.broken:
        raise InputError(f"nothing to do: {passed_over if idle else 'the target supports none of the precisions'}")
    if idle:
        note(passed_over)
    return work


@dataclass(frozen=True)
class CaseResult:
    case: Case
    outcomes: Mapping[str, Outcome]
    records: list[Record]
    expected_failure: str | None  # the reason given in `xfail`

    @property
    def succeeded(self) -> bool:
        return all(outcome.succeeded for outcome in self.outcomes.values())

    @property
    def failed(self) -> bool:
        """A case that was only cut short has neither succeeded nor failed."""
        return any(outcome.failed for outcome in self.outcomes.values())

    @property
    def passed(self) -> bool:
        return self.succeeded or (self.failed and self.expected_failure is not None)


@dataclass(frozen=True)
class WorkResult:
    work: Work
    outcomes: Mapping[str, Outcome]
    signal: int | None

    @cached_property
    def cases(self) -> list[CaseResult]:
        return [
            CaseResult(
                plan.case,
                {step: self.outcomes[step] for step in plan.steps},
                [record for measurement in plan.measurements for record in self._records(measurement)],
                plan.case.get("xfail", {}).get(self.work.stage),
            )
            for plan in self.work.plans
        ]

    @property
    def records(self) -> list[Record]:
        return [record for case in self.cases for record in case.records]

    @cached_property
    def failures(self) -> dict[str, Outcome]:
        """The failed steps that were not expected to fail."""
        cases = (case for case in self.cases if case.expected_failure is None)
        return {step: outcome for case in cases for step, outcome in case.outcomes.items() if outcome.failed}

    @property
    def exit_code(self) -> int:
        if self.signal:
            return 128 + self.signal
        if self.work.broken or any(outcome.bad_input for outcome in self.failures.values()):
            return 2
        return 0 if all(case.passed for case in self.cases) else 1

    def _records(self, measurement: Measurement) -> list[Record]:
        if (step := measurement.step) is None:
            return [measurement.blank]
        outcome = self.outcomes[step.id]
        if not outcome.succeeded:
            return [replace(measurement.blank, status=outcome.status.value).noting(outcome.reason)]
        flaky = "flaky: it passed on a retry" if outcome.flaky else ""
        return [record.noting(flaky) for record in load_records(step.outputs[0])]
