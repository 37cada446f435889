"""Builds a portable case with TPU-MLIR: the command lines that a tpu-perf case would spell out."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tpu_bench.backends import Model, Variant
from tpu_bench.backends.sophgo import toolchain
from tpu_bench.backends.sophgo.bmodel import Bmodel
from tpu_bench.backends.sophgo.mlir import DEPLOY_SETUP, PRECISION_NAMES
from tpu_bench.data.layout import database_files
from tpu_bench.engine.step import Step, StepArgs, call
from tpu_bench.errors import InputError
from tpu_bench.plan import Plan
from tpu_bench.tree import Case

_QUANTIZE = {ours: theirs for theirs, ours in PRECISION_NAMES.items()}


class SamplesArgs(StepArgs):
    model: Model
    listing: Path  # of the calibration's files
    example: Path  # the batch that validates the builds


def bmodel_of(case: Case, prec: str) -> Bmodel:
    folder = case.workdir / f"deploy-{prec}"
    return Bmodel(f"{case.workdir}/{prec}.bmodel", case.target.name, prec, prec, str(folder), case.presets["num_core"])


def build(plan: Plan, model: Model, precisions: Sequence[str]) -> list[Variant]:
    case, workdir = plan.case, plan.case.workdir
    if case.presets["num_core"] > (2 if case.target.multi_core_bandwidth else 1):
        raise InputError(f"--num-core: {case.target.name} does not have {case.presets['num_core']} cores")
    plan.refuse_awkward_paths(str(workdir))  # the compiler's own scripts do not quote them
    tool = toolchain.compiler(plan, f"building for {case.target.name} takes TPU-MLIR, which was not found")

    def add(
        title: str, program: str, options: dict[str, object], *words: object, setup: str = "", **fields: Any
    ) -> Step:
        line = shlex.join(map(str, [program, *words, *(word for option in options.items() for word in option)]))
        setup = f"{tool.answer.activation if tool.answer else ''}\n{setup}".strip()
        return plan.add_build(title, line, setup=setup, tools=[tool], owns_folder=True, **fields)

    samples, mlir, table = workdir / "samples" / "list.txt", workdir / "model.mlir", workdir / "calibration_table"
    example, answer = samples.with_name("example.npz"), workdir / "model_top_outputs.npz"
    plan.add_build(
        "samples",
        call(f"{__package__}.samples:write_samples", SamplesArgs(model, samples, example)),
        folder=samples.parent,
        inputs=[*model.feed_files, *(database_files(model.calibration) if model.calibration else [])],
        outputs=[samples, example],
        tools=[plan.software("numpy")],
        owns_folder=True,
    )
    transform = {"--model_name": "model", "--model_def": model.onnx, "--mlir": mlir}
    transform |= {"--test_input": example, "--test_result": answer}
    add("transform", "model_transform.py", transform, inputs=[model.onnx, example], outputs=[mlir, answer])

    # Only INT8 waits for the calibration, so its scratch files need a folder of their own.
    if "INT8" in precisions:
        options: dict[str, object] = {"--data_list": samples, "-o": table}
        files: dict[str, Any] = {"folder": workdir / "calibrate", "inputs": [mlir, samples], "outputs": [table]}
        add("calibrate", "run_calibration.py", options, mlir, setup=DEPLOY_SETUP, **files)

    for bmodel in (bmodel_of(case, prec) for prec in precisions):
        options = {"--mlir": mlir, "--quantize": _QUANTIZE.get(bmodel.prec, bmodel.prec), "--model": bmodel.path}
        options |= {"--chip": case.target.name.lower(), "--num_core": bmodel.cores}
        if case.get("runtime_cmp", True):  # validating leaves the reference data with which bmrt_test checks the chip
            options |= {"--test_input": workdir / "model_in_f32.npz", "--test_reference": answer}
        options |= {"--calibration_table": table} if bmodel.prec == "INT8" else {}
        step = add(
            f"deploy-{bmodel.prec}",
            "model_deploy.py",
            options,
            setup=DEPLOY_SETUP,
            folder=Path(bmodel.profile_folder),
            inputs=[mlir, *([table] if bmodel.prec == "INT8" else [])],
            outputs=[bmodel.path],
            optional_outputs=bmodel.context_files,
        )
        plan.stamped_artifacts[step.id] = [bmodel]
    return [Variant(prec, Path(bmodel_of(case, prec).path)) for prec in precisions]
