"""One stage's work for a whole selection: planning it, doing it, and how each case fared."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from tpu_bench.engine.step import Outcome, Status, Step
from tpu_bench.errors import InputError, counted, note
from tpu_bench.plan import Measurement, Options, Plan, StampedArtifact, UnmetRequirement
from tpu_bench.results.record import Record, load_records
from tpu_bench.stages import plan_stage
from tpu_bench.stages.gating import expectations
from tpu_bench.system.redaction import redact
from tpu_bench.tree import Case, Selected
from tpu_bench.tree.config_file import ConfigFile

_WHY_IDLE = {
    "build": "with nothing to build (an NNTC case needs --time, or `precision: true`)",
    "lmdb": "with no `input`",
    "run": "with nothing to time",
    "precision": "with no `harness` (or, for NNTC, with no bmodel and no `precision: true`)",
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

    def step_starting(self, step: Step) -> None:
        for artifact in self._at_stake.get(step.id, ()):
            artifact.invalidate()

    def step_ended(self, step: Step, outcome: Outcome) -> None:
        for artifact in self._made.get(step.id, ()) if outcome.succeeded else ():
            artifact.mark_valid()

    @cached_property
    def _made(self) -> dict[str, list[StampedArtifact]]:
        return {step: artifacts for plan in self.plans for step, artifacts in plan.stamped_artifacts.items()}

    @cached_property
    def _at_stake(self) -> dict[str, set[StampedArtifact]]:
        """What each step makes, and what the steps after it make."""
        at_stake: dict[str, set[StampedArtifact]] = defaultdict(set)
        for step in reversed(self.steps.values()):
            at_stake[step.id].update(self._made.get(step.id, ()))
            for earlier in (*step.needs, *step.after):
                if not self.steps[earlier].shared:
                    at_stake[earlier] |= at_stake[step.id]
        return at_stake


def plan_work(stage: str, selected: Selected, options: Options) -> Work:
    while True:
        work, idle = _plan_each(stage, selected, options)
        lacks = any(isinstance(error, UnmetRequirement) for error in work.broken.values())
        if not lacks or not options.hosts.waits_for_another():
            break
    passed_over = f"passed over {counted(len(idle), 'case')} {_WHY_IDLE[stage]}"
    # Another shard may have got all the work.
    if not (work.steps or work.broken or selected.shard or any(plan.skipped for plan in work.plans)):
        raise InputError(f"nothing to do: {passed_over if idle else 'the target supports none of the precisions'}")
    if idle:
        note(passed_over)
    return work


def _plan_each(stage: str, selected: Selected, options: Options) -> tuple[Work, list[Plan]]:
    """Also return the plans that hold nothing."""
    work = Work(stage, broken=dict(selected.broken))
    idle: list[Plan] = []
    for case in selected.cases:
        try:
            case.get("xfail")  # so that a wrong one is reported now
            expectations(case, stage)
            plan = plan_stage(stage, case, options)
            if plan.unmet_requirement:
                raise plan.unmet_requirement
        except InputError as error:
            work.broken.setdefault(case.file, error)
        else:
            (work.plans if plan.steps or plan.measurements or plan.skipped else idle).append(plan)
    return work, idle


@dataclass(frozen=True)
class CaseResult:
    case: Case
    outcomes: Mapping[str, Outcome]
    records: list[Record]
    expected_failure: str | None  # the reason given in `xfail`
    skipped: str
    strict: bool  # a skip is then a failure

    @property
    def succeeded(self) -> bool:
        return not self.skipped and all(outcome.succeeded for outcome in self.outcomes.values())

    @property
    def failed(self) -> bool:
        """A case that was only cut short has neither succeeded nor failed."""
        return any(outcome.failed for outcome in self.outcomes.values())

    @property
    def passed(self) -> bool:
        if self.skipped:
            return not self.strict
        return self.succeeded or (self.failed and self.expected_failure is not None)


@dataclass(frozen=True)
class WorkResult:
    work: Work
    outcomes: Mapping[str, Outcome]
    signal: int | None

    @cached_property
    def cases(self) -> list[CaseResult]:
        return [case_result(self.work.stage, plan, self.outcomes) for plan in self.work.plans]

    @property
    def records(self) -> list[Record]:
        return [record for case in self.cases for record in case.records]

    @property
    def rows(self) -> list[Record]:
        return with_broken_rows(self.records, self.work)

    @property
    def was_cut_short(self) -> bool:
        return bool(self.signal) or any(not (case.succeeded or case.failed or case.skipped) for case in self.cases)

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


def case_result(stage: str, plan: Plan, outcomes: Mapping[str, Outcome]) -> CaseResult:
    records = [record for measurement in plan.measurements for record in _records(measurement, outcomes)]
    own = {step: outcomes[step] for step in plan.steps}
    return CaseResult(plan.case, own, records, plan.case.get("xfail", {}).get(stage), plan.skipped, plan.options.strict)


def _records(measurement: Measurement, outcomes: Mapping[str, Outcome]) -> list[Record]:
    if (step := measurement.step) is None:
        return [measurement.blank]
    outcome = outcomes[step.id]
    if not outcome.succeeded:
        return [replace(measurement.blank, status=outcome.status.value).noting(outcome.reason)]
    flaky = "flaky: it passed on a retry" if outcome.flaky else ""
    return [record.noting(flaky) for record in load_records(step.outputs[0])]


def with_broken_rows(records: list[Record], work: Work) -> list[Record]:
    """A case that could not even be planned must not just vanish from a table."""
    return records + [
        Record(table, name, name, "N/A", "N/A", status=Status.FAILED.value, note=redact(str(error)))
        for table in dict.fromkeys(record.table for record in records)
        for file, error in work.broken.items()
        for name in [ConfigFile.load(file).apparent_name]
    ]
