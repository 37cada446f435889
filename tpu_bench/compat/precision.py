"""The `precision` step in a zoo with harnesses of its own, and for every tpu-perf case."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tpu_bench.backends.sophgo.bmodel import check_stamp
from tpu_bench.compat import harness
from tpu_bench.compat.dataset_topk import score_dataset
from tpu_bench.compat.infer import SGInfer
from tpu_bench.compat.plugins import import_packages
from tpu_bench.compat.tree import Tree, with_number_keys
from tpu_bench.errors import BenchError, InputError, suggestion
from tpu_bench.harness.scoring import score_variant
from tpu_bench.results.record import SHARE, Metric, Record, save_records
from tpu_bench.system import machine
from tpu_bench.system.redaction import shorten


def run_harness(
    blank: Mapping[str, Any],
    session: Mapping[str, Any],
    key: str,
    packages: Sequence[str],
    config: dict[str, Any],
    global_config: dict[str, Any],
    args: dict[str, Any],
    dataset: Mapping[str, Any] | str,
    limit: int | None,
    records: str,
    built_in: Mapping[str, Any] | None = None,
) -> None:
    """`built_in` holds the arguments with which a portable case is scored if the zoo has no harness of this name.

    `dataset` holds a tpu-perf case's keys for the same purpose, or what is wrong with them.
    """
    record, tree = Record.from_json(blank), Tree(global_config)
    import_packages(tree.root, packages)
    if artifact := session.get("artifact"):
        check_stamp(Path(artifact), {"target": record.target, "fake_calibration": False})
    if function := harness.REGISTERED.get(key):
        SGInfer.session = session
        metrics = _as_metrics(key, function(tree, with_number_keys(config), with_number_keys(args)))
        if SGInfer.failures:
            raise BenchError(f"{len(SGInfer.failures):,} of its inferences failed; the first: {SGInfer.failures[0]}")
        # The zoo's harness chooses its own data.
        record = replace(record, metrics=metrics, details={}, machine=machine.describe(SGInfer.board))
        save_records(records, [record.noting("--limit does not apply to a zoo's own harness" if limit else "")])
    elif built_in:
        score_variant(**built_in)
    elif key == "topk" and artifact:
        if isinstance(dataset, str):
            raise InputError(dataset)
        save_records(records, [score_dataset(record, session, dataset, limit)])
    else:
        known = [*harness.REGISTERED, "topk"]
        raise InputError(f"no `harness` package of the zoo registers {key!r}{suggestion(key, known)}")


def _as_metrics(key: str, result: object) -> dict[str, Metric]:
    if not isinstance(result, Mapping) or not result:
        raise BenchError(f"the harness {key!r} must return a dict of metrics, not {shorten(repr(result), 60)}")
    return {str(name): _as_metric(name, value) for name, value in result.items()}


def _as_metric(name: object, value: object) -> Metric:
    """As in tpu-perf, a Python float is a share, and anything else is shown as it prints."""
    is_share = type(value) is float
    if isinstance(value, numbers.Real):
        if not math.isfinite(value):
            raise BenchError(f"the harness returned {value} for {name}")
        return Metric(float(value), SHARE) if is_share else Metric(float(value), text=str(value))
    if match := re.fullmatch(r"(-?\d{1,9}(?:\.\d+)?)(%?)", text := str(value)):
        return Metric(float(match[1]) / 100, SHARE, text) if match[2] else Metric(float(match[1]), text=text)
    return Metric(None, text=text)
