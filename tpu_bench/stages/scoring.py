"""The step that scores a portable case's variant with a built-in harness."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from tpu_bench.backends import Inference, Model, Variant
from tpu_bench.data.layout import database_files
from tpu_bench.engine.step import call
from tpu_bench.errors import InputError, install_line
from tpu_bench.harness import HARNESSES, Harness
from tpu_bench.plan import Plan, versions
from tpu_bench.results.record import Metric, Record
from tpu_bench.stages.databases import input_options, scoring_database
from tpu_bench.tree import Case, checks
from tpu_bench.tree.sources import local_path


def _harness(case: Case) -> Harness:
    return HARNESSES.get(case.get("harness")["type"], case.where("harness", "type"))


def with_columns(case: Case, row: Record) -> Record:
    """Even a row that fails names its data set, and has the harness's columns."""
    metrics = dict.fromkeys(_harness(case).metrics, Metric(None))
    if "input" not in case and _harness(case).compares_outputs:
        return replace(row, metrics=metrics, details={"dataset": "noise"})
    if "input" not in case:
        raise InputError("`harness` needs `input`, which says what to score", case.where("harness"))
    source = input_options(case)["source"]
    path = local_path(source)
    dataset = (
        source.get("name")
        or source.get("wheel")
        or (f"{path.parent.name}/{path.name}" if path.is_file() else path.name)
    )
    return replace(row, metrics=metrics, details={"dataset": dataset})


class Job:
    def __init__(
        self, plan: Plan, row: Record, inference: Inference, model: Model, variant: Variant, first: Variant
    ) -> None:
        """`first` is the variant that is scored first: FP32, if the case has it."""
        case = plan.case
        harness = _harness(case)
        fields, packages = inference.step_fields, " and ".join(harness.packages)
        libraries = plan.find(
            packages or "tpu-bench",
            versions,
            *harness.packages,
            beside=[*fields.get("tools", ()), *fields.get("requires", ())],
            or_else=f"this harness takes {packages}; {install_line(harness.extra, *harness.packages)}",
            where=case.where("harness", "type"),
        )
        self._plan, self._row = plan, row
        self._step_fields = {**fields, "tools": [*fields.get("tools", ()), libraries]}
        self._predictions = case.workdir / f"predictions-{variant.prec}.json"
        reference = case.workdir / "predictions-FP32.json" if first.prec == "FP32" else None
        database = scoring_database(plan) if "input" in case else None
        self.inputs = [variant.artifact, model.onnx, model.facts, *(database_files(database) if database else [])]
        self.inputs += database_files(model.calibration) if model.calibration else []
        self.inputs += [reference] if reference and variant != first else []
        # A zoo's harness of the same name may take other options.
        others = checks.anything if case.packages("harness") else None
        self._arguments = {
            "blank": row.to_json(),
            "session": {**inference.session, "artifact": variant.artifact},
            "harness": case.get(
                "harness", check=checks.fields({"type": checks.text, **harness.options}, harness.required, others)
            ),
            "graph": model.onnx,
            "facts": model.facts,
            "database": database,
            "calibration": model.calibration,
            "smoke": database and input_options(case)["source"].get("smoke", False),
            "limit": plan.options.limit,
            "predictions": self._predictions,
            "reference": reference,
        }

    def arguments(self, records: Path) -> dict[str, Any]:
        return {**self._arguments, "records": records}

    def add_step(self) -> None:
        self._plan.add_measurement(
            f"precision-{self._row.prec}",
            self._row,
            lambda records: call("tpu_bench.harness.scoring:score_variant", **self.arguments(records)),
            inputs=self.inputs,
            outputs=[self._predictions],
            **self._step_fields,
        )
