"""Builds a tpu-perf case with NNTC, from the case's own command lines."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tpu_bench.backends.sophgo.bmodel import CONTEXT_BMODEL, Bmodel
from tpu_bench.engine.step import Step
from tpu_bench.errors import InputError
from tpu_bench.plan import Plan
from tpu_bench.system.files import MIB
from tpu_bench.tree import Case, checks
from tpu_bench.tree.merging import Settings

_SHAPE = r"\[[\d\s,]*\]"
_SHAPE_LIST = rf"{_SHAPE}(?:\s*,\s*{_SHAPE})*"
_SHAPES = re.compile(rf"""(?<=-shapes)([\s=]*["']?)({_SHAPE_LIST}|\[\s*{_SHAPE_LIST}[\s,]*\])""")


class Family(NamedTuple):
    """The keys of the float builds, or of the INT8 ones."""

    prec: str
    options: str
    loops: str
    batch_sizes: str
    template: str
    default_template: str


_FLOAT = Family("FP32", "fp_compile_options", "fp_loops", "fp_batch_sizes", "fp_outdir_template", "{}b.fp.compilation")
_INT8 = Family("INT8", "bmnetu_options", "int8_loops", "bmnetu_batch_sizes", "int8_outdir_template", "{}b.compilation")


class Compilation(NamedTuple):
    family: Family
    case: Case  # with its loop entry merged over it
    bmodel: Bmodel


def compilations(case: Case, float_batches: bool = True) -> Iterator[Compilation]:
    taken = set()
    for family in (_FLOAT, _INT8):
        for entry in _loop_entries(case, family) if family.options in case else []:
            looped = case.merged_with(entry)
            if "gops" in entry:
                looped = replace(looped, gops=looped.get("gops", check=checks.not_negative))
            values = {key: str(looped.expand(node).plain()) for key, node in entry.items() if _is_column(key)}
            prec = values.pop("prec", family.prec)
            for batch in looped.get(family.batch_sizes, [1]) if float_batches or family is _INT8 else [1]:
                template = looped.get(family.template, family.default_template)
                name = template.replace("{}", "{0}").replace("{0}", str(batch))
                if name in taken:
                    message = f"two builds would write {name}; give each a `{family.template}` of its own, with {{}}"
                    raise InputError(message, case.where(family.loops if family.loops in case else family.options))
                taken.add(name)
                folder = os.path.normpath(case.workdir / name)
                bmodel = Bmodel(f"{folder}/{CONTEXT_BMODEL}", case.target.name, prec, name, folder, 1, batch, values)
                yield Compilation(family, looped, bmodel)


def _loop_entries(case: Case, family: Family) -> list[Settings]:
    """Entries stay unexpanded, since one key of an entry may use another."""
    node = case.settings.get(family.loops) or case.root_variables.get(family.loops)
    if node is None or node.data is None:
        return [{}]
    return checks.list_of(checks.nodes)(case.expand(node) if isinstance(node.data, str) else node, family.loops) or [{}]


def _is_column(key: str) -> bool:
    return key.removeprefix("+") != "build_env" and "template" not in key


def is_built(case: Case, time: bool) -> bool:
    return bool(case.get("time", True) if time else case.get("precision", False))


def build(plan: Plan, needs: Sequence[Step]) -> None:
    case, time = plan.case, plan.options.time
    calibration: list[Step] = []
    if (key := "time_only_cali" if time else "cali") in case:
        case, needs = _with_model_copied(plan, needs)
        calibration = [plan.add_users_command(key, case.get(key), needs=needs, owns_folder=True)]
    # With no `cali` of its own, a real build can only find what a `--time` build left.
    is_fake = "time_only_cali" in case and (time or "cali" not in case)

    for family, looped, bmodel in compilations(case, float_batches=time):
        line = looped.get(family.options).strip()
        if family is _INT8:
            line = f"python3 -m bmnetu {line} --max_n {bmodel.batch}"
        elif family.batch_sizes in looped:
            line = _with_batch(looped, line, bmodel.batch)
        step = plan.add_users_command(
            bmodel.label,
            f"{line} --outdir {shlex.quote(bmodel.label)}",
            env=case.get("build_env", {}) | looped.get("build_env", {}),
            outputs=[bmodel.path],
            needs=[*needs, *calibration] if family is _INT8 else needs,
            after=calibration,
        )
        plan.stamped_artifacts[step.id] = [replace(bmodel, fake_calibration=is_fake and family is _INT8)]


def _with_model_copied(plan: Plan, needs: Sequence[Step]) -> tuple[Case, Sequence[Step]]:
    """The calibration tool writes beside the model."""
    case = plan.case
    if "model" not in case:
        return case, needs
    source = os.path.join(case.root, case.get("model"))
    copy = os.path.join(case.workdir, os.path.basename(source))
    if os.path.normpath(source) != os.path.normpath(copy):
        command = ("cp", "-RLf", f"{source}." if source.endswith("/") else source, ".")
        inputs = [os.path.normpath(source)]
        step = plan.add("copy_model", command, inputs=inputs, needs=needs, owns_folder=True, memory=16 * MIB)
        needs = [*needs, step]
    return case.defining(model=copy), needs


def _with_batch(case: Case, line: str, batch: int) -> str:
    def rewritten(match: re.Match[str]) -> str:
        shapes = (re.findall(r"\d+", shape) for shape in re.findall(_SHAPE, match[2]))
        return match[1] + ",".join(f"[{','.join([str(batch), *sizes[1:]])}]" for sizes in shapes)

    line, found = _SHAPES.subn(rewritten, line)
    if not found:
        message = "`fp_batch_sizes` needs `--shapes [N,...]` in `fp_compile_options`, to put the batch size in"
        raise InputError(message, case.where(_FLOAT.options))
    return line
