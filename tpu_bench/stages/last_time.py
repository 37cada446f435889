"""How each case fared when a stage last ran, for `--rerun-failed`. It is kept up to date as cases finish."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tpu_bench.engine.journal import Journal
from tpu_bench.engine.step import Outcome, Status, Step
from tpu_bench.errors import InputError, short_path
from tpu_bench.plan import Plan
from tpu_bench.results.record import Record
from tpu_bench.results.sampling import instability
from tpu_bench.stages.work import Work, case_result
from tpu_bench.system.files import STATE_FOLDER
from tpu_bench.tree import Case, Selected


def _path(outdir: Path, stage: str) -> Path:
    return outdir / STATE_FOLDER / f"last-{stage}.jsonl"


def _key(case: Case) -> str:
    """A config that is broken as a whole goes by its file alone."""
    return f"{case.file} {case.shape_key} {case.target.name}"


class Failures:
    def __init__(self, outdir: Path, stage: str) -> None:
        if not _path(outdir, stage).exists():
            raise InputError(f"--rerun-failed: `{stage}` has not run in {short_path(outdir)} yet")
        self._failed = {key: entry for key, entry in Journal(_path(outdir, stage)).entries.items() if entry["failed"]}
        self.files = sorted({entry["file"] for entry in self._failed.values()})

    def among(self, selected: Selected) -> Selected:
        cases = [case for case in selected.cases if case.file in self._failed or _key(case) in self._failed]
        return replace(selected, cases=cases, began_with_whole_zoo=False)


class Ledger:
    """A case counts as failed until it has finished, so even `kill -9` leaves the truth."""

    def __init__(self, outdir: Path, work: Work, carry_on: bool) -> None:
        self._work = work
        self._journal = Journal(_path(outdir, work.stage), afresh=not carry_on)
        self._outcomes: dict[str, Outcome] = {}
        self._plans: dict[str, list[Plan]] = defaultdict(list)  # by step
        for file in self._journal.entries.keys() & {plan.case.file for plan in work.plans}:
            self._put(file, file, failed=False)
        for file in work.broken:
            self._put(file, file, failed=True)
        for plan in work.plans:
            self._put(_key(plan.case), plan.case.file, failed=True)
            self._note_if_finished(plan)
            for step in plan.steps:
                self._plans[step].append(plan)
        self._journal.save()

    def step_ended(self, step: Step, outcome: Outcome) -> None:
        self._outcomes[step.id] = outcome
        for plan in self._plans[step.id]:
            self._note_if_finished(plan)
        if outcome.status is not Status.CACHED:
            self._journal.save()

    def count_as_failed(self, cases: Iterable[Case]) -> None:
        """For those that missed a gate, or got worse."""
        for key in map(_key, cases):
            self._journal.put(key, {**self._journal.entries[key], "failed": True})
        self._journal.save()

    def close(self) -> list[Record]:
        """Return all rows: this invocation's, among those carried over."""
        self._journal.save()
        return [Record.from_json(record) for entry in self._journal.entries.values() for record in entry["records"]]

    def _note_if_finished(self, plan: Plan) -> None:
        if plan.steps.keys() <= self._outcomes.keys():
            result = case_result(self._work.stage, plan, self._outcomes)
            self._put(_key(plan.case), plan.case.file, not result.passed, *result.records)

    def _put(self, key: str, file: str, failed: bool, *records: Record) -> None:
        rows = [
            replace(record, hits={}, curves={}, samples=(), repeats=(), yardstick=(), disturbances=())
            .noting(instability(record))
            .to_json()
            for record in records
        ]
        self._journal.put(key, {"file": file, "failed": failed, "records": rows})
