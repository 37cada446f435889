"""Writes the tables that a stage leaves beside its run, and clears what a build no longer needs."""

from __future__ import annotations

from pathlib import Path

from tpu_bench.compat.tables import launch_time_rows, with_percentages
from tpu_bench.engine.cache import Cache
from tpu_bench.pipeline.options import Options
from tpu_bench.report.csv_file import write_csv
from tpu_bench.report.tables import tables_of, with_broken_rows
from tpu_bench.results.group_results import GroupResults


def save_tables(outdir: Path, results: GroupResults, options: Options) -> list[Path]:
    tables = tables_of(map(with_percentages, with_broken_rows([results], results.records)))
    tables |= {"launch_time": launch_time_rows(results.records)} if options.launch_time_csv and results.records else {}
    for name, rows in tables.items():
        write_csv(outdir / f"{name}.csv", rows)
    return [outdir / f"{name}.csv" for name in tables]


def clear_npz_files(outdir: Path, results: GroupResults, cache: Cache) -> None:
    for case in (case for case in results.cases if case.succeeded):
        for file in (outdir / case.owed.workdir).rglob("*npz"):
            if file.is_file():
                cache.contents.clear(str(file))
