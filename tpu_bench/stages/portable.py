"""The stages of a portable case. `run` and `precision` plan the `build` and `lmdb` work that they need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tpu_bench.backends import BACKENDS, Backend, Model, Variant
from tpu_bench.data.layout import database_files
from tpu_bench.engine.step import Command, call
from tpu_bench.errors import InputError, note
from tpu_bench.harness import HARNESSES
from tpu_bench.plan import Measurement, Plan
from tpu_bench.results.record import STATS, UNSUPPORTED, Metric, Record
from tpu_bench.stages.databases import calibration_database, input_options, scoring_database
from tpu_bench.stages.model import prepare_model
from tpu_bench.tree import Case, checks
from tpu_bench.tree.sources import local_path


def build(plan: Plan) -> tuple[Model, list[Variant]] | None:
    case = plan.case
    if unsupported := [prec for prec in _wanted(case) if prec not in _supported(case)]:
        note(f"{case.name}: {case.target.name} does not support {', '.join(unsupported)}")
    if not (precisions := _supported(case)):
        return None
    model = prepare_model(plan, calibrated="INT8" in precisions)
    return model, _backend(case).build(plan, model, precisions)


def lmdb(plan: Plan) -> None:
    if "input" in plan.case:
        scoring_database(plan)
        if "INT8" in _supported(plan.case):
            calibration_database(plan)


def run(plan: Plan) -> None:
    case = plan.case
    if not case.get("time", True):
        return

    def blank(prec: str) -> Record:
        return replace(_record(case, STATS, case.name, prec), metrics={"gops": Metric(case.gops, "GOP")})

    if built := build(plan):
        for variant in built[1]:
            _backend(case).time(plan, built[0], variant, blank(variant.prec))
    _list_unsupported(plan, blank)


def precision(plan: Plan) -> None:
    case = plan.case
    if "harness" not in case:
        return
    if "input" not in case:
        raise InputError("`harness` needs `input`, which says what to score", case.where("harness"))
    harness = HARNESSES.get(case.get("harness")["type"], case.where("harness", "type"))
    options = case.get("harness", check=checks.fields({"type": checks.text, **harness.options}))
    source = input_options(case)["source"]

    def blank(prec: str) -> Record:
        name = "_".join(filter(None, [case.name, "1", prec, case.shape_key]))  # as tpu-perf names its rows
        dataset = source.get("name") or source.get("wheel") or local_path(source).name
        record = _record(case, options["type"].lower(), name, prec)
        return replace(record, metrics=dict.fromkeys(harness.metrics, Metric(None)), details={"dataset": dataset})

    if built := build(plan):
        shared = {"harness": options, "database": scoring_database(plan), "calibration": built[0].calibration}
        for variant in sorted(built[1], key=lambda variant: variant.prec != "FP32"):
            _score(plan, variant, blank(variant.prec), smoke=source.get("smoke", False), **shared)
    _list_unsupported(plan, blank)


def _score(plan: Plan, variant: Variant, blank: Record, database: Path, calibration: Path | None, **arguments: Any) -> None:
    case = plan.case
    inference = _backend(case).inference(plan, variant.artifact)
    blank = replace(blank, measurement=inference.measurement)
    predictions = case.workdir / f"predictions-{variant.prec}.json"
    reference = case.workdir / "predictions-FP32.json" if "FP32" in _supported(case) else None
    inputs = [variant.artifact, *database_files(database), *(database_files(calibration) if calibration else [])]

    def command(records: Path) -> Command:
        return call(
            "tpu_bench.harness.scoring:score_database",
            blank=blank.to_json(),
            session=inference.session,
            database=database,
            calibration=calibration,
            limit=plan.options.limit,
            predictions=predictions,
            reference=reference,
            records=records,
            **arguments,
        )

    inputs += [reference] if reference and reference != predictions else []
    plan.add_measurement(
        f"precision-{variant.prec}", blank, command, inputs=inputs, outputs=[predictions], **inference.step_fields
    )


def _backend(case: Case) -> Backend:
    return BACKENDS.get(case.target.backend)


def _wanted(case: Case) -> list[str]:
    wanted: list[str] = case.get("precisions", ["FP32"])
    return wanted


def _supported(case: Case) -> list[str]:
    return [prec for prec in _wanted(case) if prec in _backend(case).precisions(case.target)]


def _record(case: Case, table: str, name: str, prec: str) -> Record:
    return Record(table, name, case.name, case.target.name, prec, case.shape_key.replace("-", ":"))


def _list_unsupported(plan: Plan, blank: Callable[[str], Record]) -> None:
    for prec in _wanted(plan.case):
        if prec not in _supported(plan.case):
            plan.measurements.append(Measurement(replace(blank(prec), status=UNSUPPORTED)))


STAGES: dict[str, Callable[[Plan], object]] = {"build": build, "lmdb": lmdb, "run": run, "precision": precision}
