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

    timings = []
    for number in range(processes):
        if against is None:
            timings.append(once({}))
            continue
        old, new = (theirs(), once({})) if number % 2 else reversed((once({}), theirs()))
        if len(old) != len(new) or not all(row.repeats for row in (*old, *new)):
            raise BenchError("--against: the two builds do not give the same rows, each with a `time`")
        timings.append([replace(b, against=[b.repeats[0] / a.repeats[0]]) for a, b in zip(old, new, strict=True)])
    save_records(records, [pooled(same_row) for same_row in zip(*timings, strict=True)])
