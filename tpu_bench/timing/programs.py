"""The `run` step of a timing that another program does: repeats it, in alternation with another build's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tpu_bench.engine.child import invoke
from tpu_bench.engine.programs import search_path
from tpu_bench.errors import BenchError, os_error_text
from tpu_bench.results.record import Record, load_records, save_records
from tpu_bench.results.sampling import pooled
from tpu_bench.timing import RepeatArgs


@contextmanager
def _environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    ours = dict(os.environ)
    theirs = {**ours, **changes, **({"PATH": search_path(changes["PATH"])} if "PATH" in changes else {})}
    try:
        os.environ.clear()
        os.environ.update({name: value for name, value in theirs.items() if value is not None})
        yield
    finally:
        os.environ.clear()
        os.environ.update(ours)


def repeat(args: RepeatArgs) -> None:
    against, records = args.against, args.records

    def once(changes: Mapping[str, Any]) -> list[Record]:
        invoke(args.function, {**args.arguments, **changes, "records": str(records)})
        rows = load_records(records)
        records.unlink()
        return rows

    def theirs() -> list[Record]:
        try:
            with _environment(args.against_env):
                return once(against or {})
        except BenchError as error:
            raise BenchError(f"--against: {error}") from error
        except OSError as error:
            raise BenchError(f"--against: {os_error_text(error)}") from error

    timings, others = [], []
    for number in range(args.processes):
        if against is None:
            timings.append(once({}))
            continue
        old, new = (theirs(), once({})) if number % 2 else reversed((once({}), theirs()))
        if len(old) != len(new):
            raise BenchError("--against: the two builds do not give the same rows")
        others.append(old)
        ratios = ([y / x for x, y in zip(a.repeats, b.repeats, strict=True)] for a, b in zip(old, new, strict=True))
        timings.append([replace(row, against=each) for row, each in zip(new, ratios, strict=True)])
    rows = [pooled(same_row) for same_row in zip(*timings, strict=True)]
    for index, other in enumerate(map(pooled, zip(*others, strict=True))):
        values = {name: metric.value for name, metric in other.metrics.items() if metric.value is not None}
        rows[index] = replace(rows[index], against_values=values)
    save_records(records, rows)
