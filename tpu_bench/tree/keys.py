"""The table of the config keys that tpu-bench reads. Any other key is a user's variable."""

from __future__ import annotations

import enum
from functools import cache
from typing import Any

from tpu_bench.errors import InputError
from tpu_bench.redaction import remember_secrets
from tpu_bench.tree import checks, sources
from tpu_bench.tree.checks import Check, count, fields, flag, list_of, map_of, path, positive, some_of, text
from tpu_bench.tree.expectations import expectation
from tpu_bench.tree.loader import Node

Shape = tuple[tuple[int, ...], ...]  # the dimensions of each of a model's inputs

STAGES = ("build", "lmdb", "run", "precision")
PRECISIONS = ("FP32", "FP16", "BF16", "INT8")
PRESETS = ("root", "home", "outdir", "target", "devices", "workdir", "lmdb_out")
# Only a root sets these, so they mark it.
ROOT_MARKS = ("default_cases", "default_target", "targets")


class Kind(enum.Enum):
    PORTABLE = "portable"
    MLIR = "mlir"
    NNTC = "nntc"
    COMMAND = "command"
    LOAD = "load"

    @property
    def is_tpu_perf(self) -> bool:
        return self in (Kind.MLIR, Kind.NNTC)


KIND_KEYS = {
    Kind.MLIR: frozenset({"mlir_transform", "mlir_calibration", "deploy"}),
    Kind.NNTC: frozenset({"fp_compile_options", "cali", "time_only_cali", "bmnetu_options"}),
    Kind.PORTABLE: frozenset({"onnx"}),
    Kind.COMMAND: frozenset({"commands"}),
    Kind.LOAD: frozenset({"load_options"}),
}
TPU_PERF_KEYS = KIND_KEYS[Kind.MLIR] | KIND_KEYS[Kind.NNTC]
CASE_KEYS = frozenset().union(*KIND_KEYS.values())


def file_name(node: Node, key: str) -> str:
    name = text(node, key).strip()
    if not name or len(name.encode()) > 150 or name.startswith(".") or "/" in name or not name.isprintable():
        raise checks.mismatch(node, key, "usable as a folder name (no `/`, no leading dot, at most 150 bytes)")
    return name


def _shapes(node: Node, key: str) -> list[Shape]:
    def is_nested(item: Node) -> bool:
        return isinstance(item.data, list) and bool(item.data) and all(isinstance(x.data, list) for x in item.data)

    def shape(entry: Node) -> Shape:
        inputs = entry.data if is_nested(entry) else [entry]
        return tuple(tuple(count(size, key) for size in sizes.data) for sizes in inputs)

    if not is_nested(node):
        raise checks.mismatch(node, key, "a list of shapes, such as [[1, 3, 224, 224]]")
    return [shape(entry) for entry in node.data]


def _gops(node: Node, key: str) -> float | list[float]:
    return (list_of(checks.not_negative) if isinstance(node.data, list) else checks.not_negative)(node, key)


def _requirement(node: Node, key: str) -> dict[str, Any]:
    kinds = {"variable": text, "path": path, "program": text}
    requirement = fields({**kinds, "how": text, "stages": some_of(checks.one_of(*STAGES))}, required=["how"])(node, key)
    if len(requirement.keys() & kinds) != 1:
        raise InputError(f"each entry of `{key}` takes one of: {', '.join(kinds)}", node.where)
    return requirement


def _environment(node: Node, key: str) -> dict[str, str]:
    entries = list_of(checks.matching(r"[^=\s]+=.*", "a list of NAME=value"))(node, key)
    remember_secrets(key, entries)
    return dict(entry.split("=", 1) for entry in entries)


def _expected_failures(node: Node, key: str) -> dict[str, str]:
    """One reason for every stage, or a reason for each of some."""
    reason = checks.matching(r".*\S.*", "the reason why it fails")
    if isinstance(node.data, dict):
        return fields(dict.fromkeys(STAGES, reason))(node, key)
    return dict.fromkeys(STAGES, reason(node, key))


def _peaks(node: Node, key: str) -> dict[str, float]:
    peaks = {precision.upper(): tops for precision, tops in map_of(positive)(node, key).items()}
    if unknown := peaks.keys() - set(PRECISIONS):
        raise InputError(f"`{key}` takes {', '.join(PRECISIONS)}, not {min(unknown)}", node.where)
    return peaks


ROOT: dict[str, Check[Any]] = {
    "default_cases": list_of(text),
    "default_target": text,
    "data_dir": path,
    "listeners": fields(dict.fromkeys(("event", "duration", "time_span", "scalar"), list_of(text))),
    "targets": map_of(
        fields(
            {"backend": text, "tops": _peaks, "bandwidth": positive, "provider": text, "options": map_of(checks.word)}
        )
    ),
}

EVERY_CASE: dict[str, Check[Any]] = {
    "name": file_name,
    "shapes": _shapes,
    "gops": _gops,
    "tags": list_of(text),
    "ignore": flag,
    "time": flag,
    "time_rounds": count,
    "processes": checks.whole(1, 1000),
    "expect": list_of(expectation),
    "input": fields({"preprocess": text}, required=["preprocess"], others=checks.anything),
    "harness": fields({"type": file_name}, required=["type"], others=checks.anything),
    "build_env": _environment,
    "run_env": _environment,
    "inputs": list_of(path),
    "memory_hint": positive,
    "build_single_process": flag,
    "timeout": positive,
    "retries": checks.whole(0, 100),
    "xfail": _expected_failures,
    "iter_opt": text,
    "runtime_cmp": flag,
    "parallel": flag,
}

# A zoo written for tpu-perf may use these names for variables of its own.
NEW_TO_TPU_PERF = frozenset({"tags", "inputs", "timeout", "retries", "xfail", "processes", "expect"})

_NOT_TPU_PERF: dict[str, Check[Any]] = {
    "downloads": map_of(sources.file_source),
    "batch_sizes": some_of(count),
    "requires": list_of(_requirement),
    "runs_on": some_of(text),
}

COMMAND = _NOT_TPU_PERF | {"commands": checks.nodes}

# `load/config.py` checks these.
LOAD = _NOT_TPU_PERF | dict.fromkeys(
    (
        "plugin",
        "plugin_options",
        "load_options",
        "dataset",
        "tokenizer",
        "slo",
        "server",
        "warmup",
        "warmup_options",
        "output",
        "storage",
        "extra_metadata",
    ),
    checks.anything,
)

PORTABLE = _NOT_TPU_PERF | {
    "onnx": sources.file_source,
    "export": sources.command,
    "precisions": some_of(checks.one_of(*PRECISIONS)),
    "dynamic_axes": flag,
    "time_budget": positive,
    "calibration": fields({"source": sources.data_source, "samples": count}),
    "threads": some_of(checks.whole(1, 4096)),
}

TPU_PERF: dict[str, Check[Any]] = {
    "num_core": map_of(list_of(count)),
    "concat_files": list_of(fields({"inputs": list_of(text), "output": text}, required=["inputs", "output"])),
    "mlir_transform": text,
    "mlir_calibration": text,
    "mlir_build_env": _environment,
    "deploy": list_of(text),
    "precision": flag,
    "model": text,
    "cali": text,
    "time_only_cali": text,
    "fp_compile_options": text,
    "fp_loops": list_of(checks.nodes),
    "fp_batch_sizes": list_of(count),
    "fp_outdir_template": text,
    "bmnetu_options": text,
    "int8_loops": list_of(checks.nodes),
    "bmnetu_batch_sizes": list_of(count),
    "int8_outdir_template": text,
    "prec": text,
    "dataset": checks.nodes,
}

KEYS = ROOT | EVERY_CASE | PORTABLE | COMMAND | LOAD | TPU_PERF


@cache
def keys_read_by(kind: Kind) -> frozenset[str]:
    return frozenset(
        ROOT | EVERY_CASE | {Kind.PORTABLE: PORTABLE, Kind.COMMAND: COMMAND, Kind.LOAD: LOAD}.get(kind, TPU_PERF)
    )
