"""Refuses a stage's options that do not go together, and fills in the root's defaults."""

from __future__ import annotations

from dataclasses import replace

from tpu_bench.errors import InputError
from tpu_bench.pipeline.options import Options
from tpu_bench.results.history import LATEST, PREVIOUS
from tpu_bench.results.run import KEPT_STAGES
from tpu_bench.tree.zoo import Zoo


def with_defaults(stage: str, options: Options, zoo: Zoo) -> Options:
    has_its_own = options.baseline or options.against or options.no_baseline or stage not in KEPT_STAGES
    strict = options.strict or (zoo.strict and not options.no_strict)
    return checked(replace(options, baseline=options.baseline if has_its_own else zoo.baseline, strict=strict))


def checked(options: Options) -> Options:
    if sum([options.estimate, options.use_cache, bool(options.board)]) > 1:
        raise InputError("give only one of --board, --estimate and --use-cache")
    if options.against and (options.baseline or options.estimate or options.use_cache):
        raise InputError(
            "--against times both builds now, so it goes with none of --baseline, --estimate and --use-cache"
        )
    if (options.baseline and options.no_baseline) or (options.strict and options.no_strict):
        raise InputError("--no-baseline and --no-strict do not go with --baseline and --strict")
    if options.group and not (options.shard or options.rerun_failed):
        raise InputError("--group goes with --shard")
    if (baseline := options.baseline) is None:
        return options
    if not baseline.strip():
        raise InputError("--baseline is empty")
    return replace(options, baseline=PREVIOUS if baseline == LATEST else baseline)
