"""A stage's result for the terminal and for `--json`: counts first, failures last."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tpu_bench.engine.step import Outcome, Status, Step
from tpu_bench.errors import counted
from tpu_bench.report.tables import record_json
from tpu_bench.report.terminal import YELLOW, paint
from tpu_bench.report.verdicts import config_errors
from tpu_bench.results.group_results import CaseResult, GroupResults
from tpu_bench.results.owed import CaseId
from tpu_bench.results.run import KEPT_STAGES
from tpu_bench.verdict.judgements import RUN, SHARD, Judgement, Verdict, exit_code_of, word_of


def count_lines(group: GroupResults, outcomes: Mapping[str, Outcome], seconds: float) -> Iterator[str]:
    statuses = Counter(outcome.status for outcome in outcomes.values())
    counts = ", ".join(f"{statuses[status]:,} {status.value}" for status in Status if statuses[status])
    cases = sum(case.run == group.runs[-1] for case in group.cases) if outcomes or len(group.runs) == 1 else 0
    broken = f"; {counted(len(group.broken), 'config')} could not be used" if group.broken else ""
    work = f"{counted(cases, 'case')}, {counted(len(outcomes), 'step')} ({counts or 'nothing ran'})"
    yield f"{group.stage}: {work} in {seconds:.1f} s{broken}"
    yield from (f"{paint('FLAKY', YELLOW)} {step}: it passed on a retry" for step, x in outcomes.items() if x.flaky)


def stage_json(
    group: GroupResults,
    verdict: Verdict,
    steps: Mapping[str, Step],
    outcomes: Mapping[str, Outcome],
    root: Path,
    outdir: Path,
) -> dict[str, Any]:
    """`cases` has those of this invocation, and for a rerun also its group's others that did not pass."""
    about: dict[CaseId, list[Judgement]] = {}
    for judgement in (each for each in verdict.judgements if each.kind not in (RUN, SHARD)):
        for case in judgement.cases:
            about.setdefault(case._replace(config=""), []).append(judgement)

    def case_json(case: CaseResult) -> dict[str, Any]:
        owed, key = case.owed, case.owed.id._replace(config="")
        own = [*about.get(key, ()), *about.get(key._replace(shape=None), ())]
        return {
            "name": owed.name,
            "shape": owed.shape or None,
            "target": owed.target,
            "kind": owed.kind,
            "file": str(root / owed.config),
            "workdir": str(outdir / owed.workdir),
            "verdict": word_of(own).lower(),
            "passed": not exit_code_of(own),
            "succeeded": case.succeeded,
            "xfail": owed.xfail,
            "skipped": owed.skipped or None,
        }

    cases = [(case.run == group.runs[-1], case_json(case)) for case in group.cases]
    judged = {
        "run": group.runs[-1].id,
        "gates": [gate.to_json() for gate in verdict.gates],
        "comparison": verdict.comparison and verdict.comparison.to_json(),
    }
    return {
        "stage": group.stage,
        **verdict.to_json(),
        "summary": verdict.summary,
        "cases": [data for is_own, data in cases if is_own or not data["passed"]],
        "steps": [
            {
                "id": step,
                "status": outcome.status.value,
                **{x: getattr(outcome, x) for x in ("reason", "flaky", "wall_seconds", "cpu_seconds", "peak_memory")},
                "worker": outcome.worker or None,
                "log": steps[step].log,
            }
            for step, outcome in outcomes.items()
        ],
        "records": list(map(record_json, verdict.records)),
        "errors": config_errors(verdict),
    } | (judged if group.stage in KEPT_STAGES else {})
