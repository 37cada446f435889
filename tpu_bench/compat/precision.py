"""The `precision` step in a zoo with harnesses of its own, and for every tpu-perf case."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tpu_bench.backends.sophgo.bmodel import check_stamp
from tpu_bench.compat import harness
from tpu_bench.compat.dataset_topk import score_dataset
from tpu_bench.compat.harness_steps import HarnessArgs
from tpu_bench.compat.infer import SGInfer
from tpu_bench.compat.plugins import import_packages
from tpu_bench.compat.tree import Tree, with_number_keys
from tpu_bench.errors import BenchError, InputError, suggestion
from tpu_bench.harness.declarations import as_declared
from tpu_bench.harness.scoring import score_variant
from tpu_bench.results.metrics import is_share
from tpu_bench.results.record import SHARE, Metric, save_records
from tpu_bench.system import machine
from tpu_bench.system.redaction import shorten


def run_harness(args: HarnessArgs) -> None:
    record, session, key, tree = args.blank, args.session, args.key, Tree(args.snapshot.global_config)
    import_packages(tree.root, args.packages)
    if artifact := session.get("artifact"):
        check_stamp(Path(artifact), {"target": record.target, "fake_calibration": False})
    if function := harness.REGISTERED.get(key):
        SGInfer.session = session
        metrics = _as_metrics(key, function(tree, *with_number_keys([args.snapshot.config, args.options])))
        if SGInfer.failures:
            raise BenchError(f"{len(SGInfer.failures):,} of its inferences failed; the first: {SGInfer.failures[0]}")
        # The zoo's harness chooses its own data.
        record = replace(record, metrics=metrics, details={}, machine=machine.describe(SGInfer.board))
        record = as_declared(record, args.declared)
        save_records(
            args.records, [record.noting("--limit does not apply to a zoo's own harness" if args.limit else "")]
        )
    elif args.built_in:
        args.built_in.records = args.records
        score_variant(args.built_in)
    elif key == "topk" and artifact:
        if isinstance(args.dataset, str):
            raise InputError(args.dataset)
        save_records(
            args.records, [as_declared(score_dataset(record, session, args.dataset, args.limit), args.declared)]
        )
    else:
        known = [*harness.REGISTERED, "topk"]
        raise InputError(f"no `harness` package of the zoo registers {key!r}{suggestion(key, known)}")


def _as_metrics(key: str, result: object) -> dict[str, Metric]:
    if not isinstance(result, Mapping) or not result:
        raise BenchError(f"the harness {key!r} must return a dict of metrics, not {shorten(repr(result), 60)}")
    return {str(name): _as_metric(name, value) for name, value in result.items()}


def _as_metric(name: object, value: object) -> Metric:
    """A number has no unit unless its name or the case gives one. What is no Python float is shown as it prints."""
    is_float = type(value) is float
    if isinstance(value, numbers.Real):
        if not math.isfinite(number := float(value)):
            raise BenchError(f"the harness returned {value} for {name}")
        if not is_float:
            return Metric(number, text=str(value))
        return Metric(number, SHARE) if is_share(str(name), number) else Metric(number, may_be_share=0 <= number <= 1)
    if match := re.fullmatch(r"(-?\d{1,9}(?:\.\d+)?)(%?)", text := str(value)):
        return Metric(float(match[1]) / 100, SHARE, text) if match[2] else Metric(float(match[1]), text=text)
    return Metric(None, text=text)
