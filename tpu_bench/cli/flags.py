"""The flags that several commands share, and the types of their values."""

from __future__ import annotations

import argparse
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tpu_bench import machine
from tpu_bench.engine.admission import Limits
from tpu_bench.errors import InputError
from tpu_bench.tree import BuildTree, Selection
from tpu_bench.tree.sharding import MOST_SHARDS, Sharding
from tpu_bench.tree.zoo import Zoo

if TYPE_CHECKING:
    from tpu_bench.results.comparison import Rules
    from tpu_bench.results.sides import History


def count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")
    return float(text)


def size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{0,9}\.?[0-9]{1,9}) ?([KMGT])(i?B)?", text, re.IGNORECASE)
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"expected a size with a unit, such as 8G or 512M, not {text!r}")
    return int(float(match[1]) * 1024 ** ("KMGT".index(match[2].upper()) + 1))


def words(text: str) -> list[str]:
    if not (found := [word.strip() for word in text.split(",") if word.strip()]):
        raise argparse.ArgumentTypeError("the value is empty")
    return found


def device_ids(text: str) -> list[int]:
    if not all(re.fullmatch("[0-9]{1,9}", word) for word in words(text)):
        raise argparse.ArgumentTypeError(f"expected device numbers, such as 0,1, not {text!r}")
    return list(map(int, words(text)))


def shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MOST_SHARDS:
        raise argparse.ArgumentTypeError(f"expected K/N with K from 1 to N (at most {MOST_SHARDS}), not {text!r}")
    return int(match[1]), int(match[2])


def file_to_write(text: str) -> Path:
    folder = next(parent for parent in Path(text).absolute().parents if parent.exists()) if text.strip("/") else None
    if os.path.isdir(text) or not folder or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write a file at {text!r}")
    return Path(text)


def outdir(text: str) -> Path:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a folder")
    return Path(os.path.abspath(text))


def tag(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+=:@-]{0,99}", text) or text in ("latest", "previous"):
        raise argparse.ArgumentTypeError(
            f"expected letters, digits and ._+=:@-, and not latest or previous, not {text!r}"
        )
    return text


def tolerance(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number of 0 or more, not {text!r}")


def percentage(text: str) -> float:
    """`0.05` may mean 5% or 0.05%, so it is refused."""
    if not re.fullmatch(r"[0-9]{0,4}\.?[0-9]{1,9}%?", text) or (0 < float(text.rstrip("%")) < 1 and "%" not in text):
        raise argparse.ArgumentTypeError(f"expected a percentage, such as 5% or 0.5%, not {text!r}")
    return float(text.rstrip("%")) / 100


def add_comparison_flags(add: Callable[..., object]) -> None:
    add(
        "--threshold",
        metavar="PERCENT",
        type=percentage,
        default=0.05,
        help="a smaller change of a timing is none (default: 5%%)",
    )
    add(
        "--accuracy-threshold",
        metavar="PERCENT",
        type=percentage,
        default=0.01,
        help="of the baseline's score (default: 1%%)",
    )
    add("--metric", type=words, action="extend", default=[], help="judge these too, such as p99 or peak_memory")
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
    from tpu_bench.results.sides import History

    return History(cache(lambda: zoo_from(args).outdir))


def ssh_address(text: str) -> str:
    if not re.fullmatch(r"\w[\w.@:/\[\]%-]*", text):
        raise argparse.ArgumentTypeError(
            f"expected USER@HOST, USER@HOST:PORT or a name from ssh's config, not {text!r}"
        )
    return text


def add_limit_flags(add: Callable[..., object]) -> None:
    add("-j", "--jobs", metavar="N", type=count, help="cores to fill (default: all)")
    add("--memory", metavar="SIZE", type=size, help="memory to fill, such as 8G (default: what is available)")


def limits_from(args: argparse.Namespace) -> Limits:
    return Limits(args.jobs or machine.usable_cores(), args.memory or machine.available_memory())


def add_devices_flag(add: Callable[..., object]) -> None:
    add("-d", "--devices", metavar="N", type=device_ids, nargs="+", default=[[0]], help="device numbers (default: 0)")


def add_board_flag(add: Callable[..., object]) -> None:
    add("--board", metavar="USER@HOST", type=ssh_address, help="use the chip of this machine, over ssh")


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
    add("--with-tag", metavar="TAG", type=words, action="extend", default=[], help="keep cases with any of these tags")
    add("--without-tag", metavar="TAG", type=words, action="extend", default=[], help="leave out cases with these tags")
    add("--model_name", metavar="NAME", help="keep only the cases with this name")
    add("--mlir", action="store_true", help="among tpu-perf cases, take the MLIR ones instead of the NNTC ones")
    add("--ignore-missing", action="store_true", help="only warn about a model that matches no case")
    add("--shard", metavar="K/N", type=shard, help="keep part K of N, which is the same on every machine")
    add("--balance-by", metavar="RUN", help="even the shards out by the durations in a run, a tag or a folder")
    add(
        "-t",
        "--target",
        type=words,
        action="extend",
        default=[],
        help="what to run on (default: default_target, or cpu)",
    )
    add_devices_flag(add)
    add("-c", "--num_core", metavar="N", type=count, default=1, help="cores of a chip for one model (default: 1)")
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
