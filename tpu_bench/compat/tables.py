"""tpu-perf's `--report` file, its `launch_time.csv`, and its percentages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tpu_bench.backends.sophgo.bmodel import MISSING
from tpu_bench.report.tables import Row, cell, timing_rows
from tpu_bench.results.group_results import GroupResults
from tpu_bench.results.metrics import TIMINGS, timing_column
from tpu_bench.results.record import OK, SHARE, Record
from tpu_bench.verdict.judgements import CASE, ROW, RUN, SHARD, STEP, Verdict


def case_report(results: GroupResults, verdict: Verdict) -> dict[str, list[str]]:
    """A name that stands for several shapes has failed if any of them has. What is skipped or excused is in no list."""
    entries = list(_entries(results, verdict))
    failed = {name: f"{name} {reason}".strip() for name, reason in reversed(entries) if reason is not None}
    order = list(dict.fromkeys(name for name, _ in entries))
    return {
        "succ_cases": [name for name in order if name not in failed],
        "failed_cases": [failed[name] for name in order if name in failed],
    }


def _entries(results: GroupResults, verdict: Verdict) -> Iterator[tuple[str, str | None]]:
    """Yield each name with the reason that it failed, or None. An MLIR case's timings go by its bmodels' names."""
    failing = [each for each in verdict.judgements if each.exit_code and each.kind not in (RUN, SHARD)]
    failing_rows = {id(each.row) for each in failing}
    by_bmodel = set()
    for case in results.cases:
        for row in (row for row in case.rows.values() if row.owed.report_name):
            by_bmodel.add(case.owed.id)
            if not failing_rows.isdisjoint(map(id, row.records)):
                yield row.owed.report_name, _reason(row.records[0])
            elif row.records[0].status == OK:
                yield row.owed.report_name, None
        if case.owed.id not in by_bmodel and case.succeeded and case.owed.steps:
            yield case.owed.name, None
    for each in failing:
        is_listed = (each.kind in (STEP, CASE, ROW) and each.noun != "stale case") or each.row
        yield from ((case.name, "") for case in each.cases if not (is_listed and case in by_bmodel))


def _reason(row: Record) -> str:
    return "" if row.status == OK else "(not-found)" if MISSING in row.note else "(bmodel runtime failed)"


def with_percentages(record: Record) -> Record:
    """tpu-perf's CSV files print a harness's floats as percentages, and scripts read them so."""
    shares = {name: metric._replace(unit=SHARE) for name, metric in record.metrics.items() if metric.may_be_share}
    return replace(record, metrics={**record.metrics, **shares}) if shares else record


def launch_time_rows(records: Sequence[Record]) -> list[Row]:
    """The columns of `stats.csv` up to `gops`, then the parts of the launch time."""
    rows, parts = [], [name for name in TIMINGS if name.startswith("launch_")]
    for record, row in zip(records, timing_rows(records), strict=True):
        first = {column: row[column] for column in list(row)[: list(row).index("gops") + 1]}
        rows.append(first | {timing_column(name): cell(record.metrics.get(name)) for name in parts})
    return rows
