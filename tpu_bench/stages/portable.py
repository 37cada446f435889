"""The stages of a portable case. `run` and `precision` plan the `build` and `lmdb` work that they need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tpu_bench.backends import BACKENDS, Backend, Model, Variant
from tpu_bench.compat.harness_steps import add_zoo_harness
from tpu_bench.errors import note
from tpu_bench.harness import HARNESSES, table_of
from tpu_bench.plan import Measurement, Plan, accuracy_row, blank_row
from tpu_bench.results.record import STATS, UNSUPPORTED, Metric, Record
from tpu_bench.stages import scoring
from tpu_bench.stages.databases import calibration_database, scoring_database
from tpu_bench.stages.model import prepare_model
from tpu_bench.tree import Case


def build(plan: Plan) -> tuple[Model, list[Variant]] | None:
    case = plan.case
    if unsupported := [prec for prec in _wanted(case) if prec not in _supported(plan)]:
        note(f"{case.name}: {case.target.name} does not support {', '.join(unsupported)}")
    if not (precisions := _supported(plan)):
        return None
    model = prepare_model(plan, calibrated="INT8" in precisions)
    return model, _backend(case).build(plan, model, precisions)


def lmdb(plan: Plan) -> None:
    if "input" in plan.case:
        scoring_database(plan)
        if "INT8" in _supported(plan):
            calibration_database(plan)


def run(plan: Plan) -> None:
    case = plan.case
    if not case.get("time", True):
        return
    blank = partial(_timing_row, case)
    if built := build(plan):
        for variant in built[1]:
            _backend(case).time(plan, built[0], variant, blank(variant.prec))
    _list_unsupported(plan, blank)


def precision(plan: Plan) -> None:
    case = plan.case
    if "harness" not in case:
        return
    key = case.get("harness")["type"]
    zoo_has_harnesses = scoring.may_be_the_zoos(case)
    may_be_built_in = not zoo_has_harnesses or (key in HARNESSES and "input" in case)

    def blank(prec: str) -> Record:
        row = accuracy_row(case, table_of(key) if may_be_built_in else key, prec, case.presets["num_core"])
        return scoring.with_columns(case, row) if may_be_built_in else row

    if built := build(plan):
        inference = _backend(case).inference(plan)
        model, variants = built
        has_fp32 = any(variant.prec == "FP32" for variant in variants)
        packages = scoring.harness_packages(plan, inference) if may_be_built_in else None
        for prec, artifact in sorted(variants, key=lambda each: each.prec != "FP32"):  # the others are compared with it
            row = replace(blank(prec), measurement=inference.measurement)
            built_in = scoring.score_args(plan, row, inference, model, artifact, has_fp32) if may_be_built_in else None
            if built_in and packages and not zoo_has_harnesses:
                scoring.add_scoring(plan, built_in, inference, packages)
            else:
                options = {**case.get("harness"), "name": prec, "bmodel": artifact}
                add_zoo_harness(plan, case, row, inference, key, options, artifact, built_in)
    _list_unsupported(plan, blank)


def rows(stage: str, case: Case) -> list[Record]:
    """Return the rows that a stage would fill, without reading the case's files."""
    if stage == "precision" and "harness" in case:
        table = table_of(case.get("harness")["type"])
        return [accuracy_row(case, table, prec, case.presets["num_core"]) for prec in _wanted(case)]
    return [_timing_row(case, prec) for prec in _wanted(case) if stage == "run" and case.get("time", True)]


def _timing_row(case: Case, prec: str) -> Record:
    return replace(blank_row(case, STATS, case.name, prec), metrics={"gops": Metric(case.gops, "GOP")})


def _backend(case: Case) -> Backend:
    return BACKENDS.get(case.target.backend, case.target.where)


def _wanted(case: Case) -> list[str]:
    wanted: list[str] = case.get("precisions", ["FP32"])
    return wanted


def _supported(plan: Plan) -> list[str]:
    return [prec for prec in _wanted(plan.case) if _backend(plan.case).supports(plan, prec)]


def _list_unsupported(plan: Plan, blank: Callable[[str], Record]) -> None:
    for prec in _wanted(plan.case):
        if prec not in _supported(plan):
            plan.measurements.append(Measurement(replace(blank(prec), status=UNSUPPORTED)))


STAGES: dict[str, Callable[[Plan], object]] = {"build": build, "lmdb": lmdb, "run": run, "precision": precision}
