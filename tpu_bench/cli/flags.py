"""The flags that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from tpu_bench.cli import values
from tpu_bench.engine.admission import Limits
from tpu_bench.errors import InputError
from tpu_bench.system import machine
from tpu_bench.tree import BuildTree, Selection
from tpu_bench.tree.sharding import Sharding
from tpu_bench.tree.zoo import Zoo

if TYPE_CHECKING:
    from tpu_bench.results.comparison import Rules
    from tpu_bench.results.lookup import History


def add_comparison_flags(add: Callable[..., object]) -> None:
    add(
        "--threshold",
        metavar="PERCENT",
        type=values.percentage,
        default=0.05,
        help="a smaller change of a timing is none (default: 5%%)",
    )
    add(
        "--accuracy-threshold",
        metavar="PERCENT",
        type=values.percentage,
        default=0.01,
        help="of the baseline's score (default: 1%%)",
    )
    add("--metric", type=values.words, action="extend", default=[], help="judge these too, such as p99 or peak_memory")
    add("--across-machines", action="store_true", help="compare timings from different hardware")


def add_partial_flag(add: Callable[..., object]) -> None:
    add("--partial", action="store_true", help="take the shards that are there, and do not fail on the others")


def rules_from(args: argparse.Namespace) -> Rules:
    from tpu_bench.results.comparison import Rules  # most commands have no use for it

    return Rules(
        args.threshold,
        args.accuracy_threshold,
        tuple(args.metric),
        across_machines=args.across_machines,
        strict=args.strict,
        partial=getattr(args, "partial", False),
    )


def history_from(args: argparse.Namespace) -> History:
    from tpu_bench.results.lookup import History

    return History(cache(lambda: zoo_from(args).outdir))


def add_limit_flags(add: Callable[..., object]) -> None:
    add("-j", "--jobs", metavar="N", type=values.count, help="cores to fill (default: all)")
    add("--memory", metavar="SIZE", type=values.size, help="memory to fill, such as 8G (default: what is available)")


def limits_from(args: argparse.Namespace) -> Limits:
    return Limits(args.jobs or machine.usable_cores(), args.memory or machine.available_memory())


def add_devices_flag(add: Callable[..., object]) -> None:
    add(
        "-d",
        "--devices",
        metavar="N",
        type=values.device_ids,
        nargs="+",
        default=[[0]],
        help="device numbers (default: 0)",
    )


def add_board_flag(add: Callable[..., object]) -> None:
    add("--board", metavar="USER@HOST", type=values.ssh_address, help="use the chip of this machine, over ssh")


def add_zoo_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the zoo")
    group.add_argument("--root", metavar="DIR", help="the zoo's root (default: found from the current folder)")
    group.add_argument("-o", "--outdir", metavar="DIR", help="relative to the root (default: output)")
    group.add_argument(
        "--set", metavar="KEY=VALUE", action="append", default=[], help="override a key or a variable; may be repeated"
    )


def add_selection_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("selection (the first of --full, MODEL and --list chooses)").add_argument
    add("models", metavar="MODEL", nargs="*", help="a path, a folder name, a case name or a glob")
    add("--full", action="store_true", help="every case in the zoo")
    add("-l", "--list", metavar="FILE", help="a file with one model a line")
    add("--exclude", metavar="MODEL", action="append", default=[], help="leave these out; may be repeated")
    add(
        "--with-tag",
        metavar="TAG",
        type=values.words,
        action="extend",
        default=[],
        help="keep cases with any of these tags",
    )
    add(
        "--without-tag",
        metavar="TAG",
        type=values.words,
        action="extend",
        default=[],
        help="leave out cases with these tags",
    )
    add("--model-name", metavar="NAME", help="keep only the cases with this name")
    add("--mlir", action="store_true", help="among tpu-perf cases, take the MLIR ones instead of the NNTC ones")
    add("--ignore-missing", action="store_true", help="only warn about a model that matches no case")
    add("--shard", metavar="K/N", type=values.shard, help="keep part K of N, which is the same on every machine")
    add("--balance-by", metavar="RUN", help="even the shards out by the durations in a run, a tag or a folder")
    add(
        "-t",
        "--target",
        type=values.words,
        action="extend",
        default=[],
        help="what to run on (default: default_target, or cpu)",
    )
    add_devices_flag(add)
    add(
        "-c", "--num-core", metavar="N", type=values.count, default=1, help="cores of a chip for one model (default: 1)"
    )
    add_zoo_flags(parser)


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def zoo_from(args: argparse.Namespace) -> Zoo:
    return Zoo(args.root, args.outdir, args.set)


def devices_from(args: argparse.Namespace) -> list[int]:
    return list(dict.fromkeys(device for group in args.devices for device in group))


def tree_from(args: argparse.Namespace) -> BuildTree:
    return BuildTree(zoo_from(args), args.target, devices_from(args), args.num_core)


def chooses_cases(args: argparse.Namespace) -> bool:
    return bool(args.full or args.models or args.list is not None)


def selection_from(args: argparse.Namespace, whole_zoo_by_default: bool = False) -> Selection:
    return Selection(
        full=args.full or (whole_zoo_by_default and not chooses_cases(args)),
        models=tuple(args.models),
        list_file=args.list,
        exclude=tuple(args.exclude),
        with_tags=tuple(args.with_tag),
        without_tags=tuple(args.without_tag),
        model_name=args.model_name,
        mlir=args.mlir,
        ignore_missing=args.ignore_missing,
        sharding=_sharding_from(args),
    )


def _sharding_from(args: argparse.Namespace) -> Sharding | None:
    if args.balance_by is None:
        return Sharding(*args.shard) if args.shard else None
    if not args.shard:
        raise InputError("--balance-by goes with --shard")
    return Sharding(args.shard[0], args.shard[1], history_from(args).durations(args.balance_by))
