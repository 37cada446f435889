"""The rows that a case's measurements fill in."""

from __future__ import annotations

from tpu_bench.errors import InputError
from tpu_bench.results.record import LOAD, STATS, Record, shape_text
from tpu_bench.tree import Case


def blank_row(case: Case, table: str, name: str, prec: str) -> Record:
    return Record(table, name, case.name, case.target.name, prec, shape_text(case.shape or ()))


def accuracy_row(case: Case, harness: str, variant: str, cores: int) -> Record:
    """It is named as tpu-perf names it."""
    if harness in (STATS, LOAD):
        raise InputError(f"a harness named {harness} would overwrite {harness}.csv", case.where("harness", "type"))
    return blank_row(case, harness, "_".join(filter(None, [case.name, str(cores), variant, case.shape_key])), variant)
