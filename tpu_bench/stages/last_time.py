"""How each case fared when a stage last ran, for `--rerun-failed`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from tpu_bench.errors import InputError, short_path
from tpu_bench.files import STATE_FOLDER, read_json, write_json
from tpu_bench.results.record import Record
from tpu_bench.stages.work import Work, WorkResult
from tpu_bench.tree import Case, Selected


def _key(case: Case) -> str:
    return f"{case.file} {case.shape_key} {case.target.name}"


class LastTime:
    def __init__(self, outdir: Path, stage: str) -> None:
        self._path = outdir / STATE_FOLDER / f"last-{stage}.json"
        self._stage = stage
        self._cases: dict[str, dict[str, Any]] = {}  # each one's file, verdict and rows
        self._broken: list[str] = []  # files

    def load(self) -> list[str]:
        """Carry on from last time, and return the config files that failed then."""
        try:
            saved = read_json(self._path)
            self._cases, self._broken = saved["cases"], saved["broken"]
        except (OSError, ValueError, LookupError):
            outdir = short_path(self._path.parent.parent)
            raise InputError(f"--rerun-failed: `{self._stage}` has not run in {outdir} yet") from None
        return list(dict.fromkeys([*(case["file"] for case in self._cases.values() if case["failed"]), *self._broken]))

    def failures_among(self, selected: Selected) -> Selected:
        def failed(case: Case) -> bool:
            return case.file in self._broken or self._cases.get(_key(case), {}).get("failed", False)

        return replace(selected, cases=list(filter(failed, selected.cases)))

    def begin(self, work: Work) -> None:
        """Every case counts as failed until it has finished."""
        attempted = {plan.case.file for plan in work.plans}
        self._broken = [
            file
            for file in dict.fromkeys([*self._broken, *work.broken])
            if file in work.broken or file not in attempted
        ]
        self._cases |= {_key(plan.case): {"file": plan.case.file, "failed": True, "records": []} for plan in work.plans}
        self._save()

    def finish(self, result: WorkResult) -> list[Record]:
        """Return all rows: this invocation's, among those carried over."""
        for case in result.cases:
            records = [replace(record, samples=()).to_json() for record in case.records]
            self._cases[_key(case.case)] |= {"failed": not case.passed, "records": records}
        self._save()
        return [Record.from_json(record) for case in self._cases.values() for record in case["records"]]

    def _save(self) -> None:
        write_json(self._path, {"cases": self._cases, "broken": self._broken})
