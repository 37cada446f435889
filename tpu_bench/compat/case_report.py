"""tpu-perf's `--report` file: which cases succeeded, and which failed."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from tpu_bench.backends.sophgo.bmodel import MISSING
from tpu_bench.stages.work import WorkResult
from tpu_bench.system.files import write_json
from tpu_bench.tree.config_file import ConfigFile


def write_report(path: Path, result: WorkResult) -> None:
    """A name that stands for several shapes has failed if any of them has."""
    verdicts = list(_verdicts(result))
    failed = dict.fromkeys(f"{name} {reason}".strip() for name, passed, reason in verdicts if not passed)
    succeeded = dict.fromkeys(name for name, passed, _ in verdicts if passed and name not in failed)
    write_json(path, {"succ_cases": list(succeeded), "failed_cases": list(failed)})


def _verdicts(result: WorkResult) -> Iterator[tuple[str, bool, str]]:
    for plan, case in zip(result.work.plans, result.cases, strict=True):
        named: dict[str, list[str]] = {}
        for measurement in plan.measurements:
            if measurement.report_name and measurement.step:
                outcome = result.outcomes[measurement.step.id]
                reason = "(not-found)" if MISSING in outcome.reason else "(bmodel runtime failed)"
                named.setdefault(measurement.report_name, []).extend([] if outcome.succeeded else [reason])
        yield from ((name, not reasons, reasons[0] if reasons else "") for name, reasons in named.items())
        if not named and not (case.skipped and case.passed):
            yield case.case.name, case.succeeded, ""
    for file in result.work.broken:
        yield ConfigFile.load(file).apparent_name, False, ""
