"""The last words of a stage: counts first, failures last."""

from __future__ import annotations

import os
import signal
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from tpu_bench.engine.logs import last_lines
from tpu_bench.engine.step import Status
from tpu_bench.errors import InputError, counted, short_path
from tpu_bench.report.terminal import RED, YELLOW, paint
from tpu_bench.stages.work import WorkResult
from tpu_bench.system.redaction import redact
from tpu_bench.tree import Case

_LOG_LINES = 10
_MAX_FAILURES_WITH_LOGS = 20


def summary_lines(result: WorkResult, seconds: float) -> Iterator[str]:
    work = result.work
    statuses = Counter(outcome.status for outcome in result.outcomes.values())
    counts = [f"{statuses[status]:,} {status.value}" for status in Status if statuses[status]]
    cut_short = f"; interrupted by {signal.Signals(result.signal).name}" if result.signal else ""
    broken = f"; {counted(len(work.broken), 'config')} could not be used" if work.broken else ""
    yield (
        f"{work.stage}: {counted(len(work.plans), 'case')}, {counted(len(work.steps), 'step')} "
        f"({', '.join(counts) or 'nothing ran'}) in {seconds:.1f} s{broken}{cut_short}"
    )

    for step, outcome in result.outcomes.items():
        if outcome.flaky:
            yield f"{paint('FLAKY', YELLOW)} {step}: it passed on a retry"
    for case in result.cases:
        if case.skipped:
            word = paint("SKIPPED", YELLOW) if case.passed else paint("FAILED", RED) + " (--strict)"
            yield f"{word} {case.case.label}: {redact(case.skipped)}"
        elif case.expected_failure and case.failed:
            yield f"{paint('XFAIL', YELLOW)} {case.case.label}: failed as expected ({case.expected_failure})"
        elif case.expected_failure and case.succeeded:
            advice = f"remove `xfail` at {case.case.where('xfail')}"
            yield f"{paint('XPASS', YELLOW)} {case.case.label}: a surprise pass; {advice}"

    for number, (step, outcome) in enumerate(result.failures.items()):
        yield f"{paint('FAILED', RED)} {step}{f' on {outcome.worker}' if outcome.worker else ''}: {outcome.reason}"
        if os.path.exists(log := work.steps[step].log):
            yield f"  log: {short_path(log)}"
            if number < _MAX_FAILURES_WITH_LOGS and not outcome.bad_input:
                yield from (f"  | {line}" for line in last_lines(log, _LOG_LINES))
    yield from broken_lines(work.broken)


def broken_lines(broken: Mapping[str, InputError]) -> list[str]:
    """A broken group breaks many cases in the same way, and is reported once."""
    return list(dict.fromkeys(redact(error.diagnostic()) for error in broken.values()))


def summary_data(result: WorkResult) -> dict[str, Any]:
    return {
        "stage": result.work.stage,
        "exit_code": result.exit_code,
        "cases": [
            case_data(case.case)
            | {
                "passed": case.passed,
                "succeeded": case.succeeded,
                "xfail": case.expected_failure,
                "skipped": case.skipped or None,
            }
            for case in result.cases
        ],
        "steps": [
            {
                "id": step,
                "status": outcome.status.value,
                "reason": outcome.reason,
                "flaky": outcome.flaky,
                "wall_seconds": outcome.wall_seconds,
                "cpu_seconds": outcome.cpu_seconds,
                "peak_memory": outcome.peak_memory,
                "worker": outcome.worker or None,
                "log": result.work.steps[step].log,
            }
            for step, outcome in result.outcomes.items()
        ],
        "records": [record.to_json() for record in result.records],
        "errors": broken_lines(result.work.broken),
    }


def case_data(case: Case) -> dict[str, Any]:
    return {
        "name": case.name,
        "shape": case.shape_key or None,
        "target": case.target.name,
        "kind": case.kind.value,
        "file": case.file,
        "workdir": str(case.workdir),
    }
