"""The `run` step of a timing that another program does: repeats it, in alternation with another build's."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tpu_bench.errors import BenchError
from tpu_bench.results.record import Record, load_records, save_records
from tpu_bench.results.sampling import pooled


def repeat(
    function: str, arguments: Mapping[str, Any], against: Mapping[str, Any] | None, processes: int, records: str
) -> None:
    """`function` saves Records. `against` holds the arguments that differ for the other build."""

    def once(changes: Mapping[str, Any]) -> list[Record]:
        pkgutil.resolve_name(function)(**{**arguments, **changes}, records=records)
        rows = load_records(records)
        os.unlink(records)
        return rows

    def theirs() -> list[Record]:
        try:
            return once(against or {})
        except BenchError as error:
            raise BenchError(f"--against: {error}") from error

    timings, others = [], []
    for number in range(processes):
        if against is None:
            timings.append(once({}))
            continue
        old, new = (theirs(), once({})) if number % 2 else reversed((once({}), theirs()))
        if len(old) != len(new):
            raise BenchError("--against: the two builds do not give the same rows")
        others.append(old)
        timings.append(
            [
                replace(b, against=[y / x for x, y in zip(a.repeats, b.repeats, strict=True)])
                for a, b in zip(old, new, strict=True)
            ]
        )
    rows = [pooled(same_row) for same_row in zip(*timings, strict=True)]
    for index, other in enumerate(map(pooled, zip(*others, strict=True))):
        values = {name: metric.value for name, metric in other.metrics.items() if metric.value is not None}
        rows[index] = replace(rows[index], against_values=values)
    save_records(records, rows)
