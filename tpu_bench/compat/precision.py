"""The `precision` step in a zoo with harnesses of its own, and for every tpu-perf case."""

from __future__ import annotations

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
from tpu_bench.harness.returned import as_metrics
from tpu_bench.harness.scoring import score_variant
from tpu_bench.results.record import save_records
from tpu_bench.system import machine


def run_harness(args: HarnessArgs) -> None:
    record, session, key, tree = args.blank, args.session, args.key, Tree(args.snapshot.global_config)
    import_packages(tree.root, args.packages)
    if artifact := session.get("artifact"):
        check_stamp(Path(artifact), {"target": record.target, "fake_calibration": False})
    if function := harness.REGISTERED.get(key):
        SGInfer.session = session
        metrics = as_metrics(key, function(tree, *with_number_keys([args.snapshot.config, args.options])))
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
