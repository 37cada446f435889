"""`tpu-bench compare`"""

from __future__ import annotations

import argparse
from dataclasses import replace

from tpu_bench.cli import flags, values
from tpu_bench.cli.output import print_json
from tpu_bench.errors import InputError, suggestion
from tpu_bench.report.verdicts import comparison_text
from tpu_bench.results.comparison import compare
from tpu_bench.results.lookup import LATEST, PREVIOUS
from tpu_bench.results.sides import Side
from tpu_bench.system.redaction import redact

USAGE = "[OLD [NEW ...]]"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit codes: 0 nothing got worse; 1 a regression, or a row vanished; 2 nothing to compare."
    add = parser.add_argument
    add(
        "old",
        metavar="OLD",
        nargs="?",
        help="a run id, a tag, `latest`, `previous` (the default), a folder or a stats.csv",
    )
    add("new", metavar="NEW", nargs="*", help="the same (default: latest); several, such as shards, read as one")
    flags.add_comparison_flags(add)
    flags.add_partial_flag(add)
    add("--strict", action="store_true", help="also fail on a row that is inconclusive or not comparable")
    add(
        "--across-targets",
        action="store_true",
        help="line up the same models on two targets; one run may be both sides",
    )
    add(
        "-t",
        "--target",
        type=values.words,
        action="extend",
        default=[],
        help="keep these; with --across-targets, OLD's and NEW's",
    )
    flags.add_json_flag(parser)
    flags.add_zoo_flags(parser)


def main(args: argparse.Namespace) -> int:
    history = flags.history_from(args)
    if args.across_targets and not args.new:
        old = new = history.side(args.old or LATEST)
    elif args.new == [PREVIOUS]:
        new = history.side(PREVIOUS, old := history.side(args.old))
    else:
        old = history.side(args.old or PREVIOUS, new := history.joined(args.new or [LATEST]))
    if args.across_targets:
        old, new = (
            replace(_only(side, [target]), label=f"{target} in {side.label}")
            for side, target in zip((old, new), _two_targets(old, new, args.target), strict=True)
        )
    elif args.target:
        old, new = _only(old, args.target), _only(new, args.target)

    comparison = compare(old, new, replace(flags.rules_from(args), across_targets=args.across_targets))
    if args.json:
        print_json(comparison.to_json())
    else:
        print(redact(comparison_text(comparison)))
    return comparison.exit_code


def _targets(side: Side) -> list[str]:
    return list(dict.fromkeys(record.target for record in side.records if record.target != "N/A"))


def _two_targets(old: Side, new: Side, given: list[str]) -> list[str]:
    found = _targets(old) if old is new or len(_targets(old)) > 1 else _targets(old) + _targets(new)
    if len(targets := given or found) != 2:
        raise InputError(f"--across-targets takes two, and there is {', '.join(targets)}; give --target OLD,NEW")
    return targets


def _only(side: Side, targets: list[str]) -> Side:
    wanted = {"", *(target.lower() for target in targets)}
    if not (records := [record for record in side.records if record.target.lower() in wanted]):
        raise InputError(f"{side.label} has no row for {targets[0]}{suggestion(targets[0], _targets(side), cutoff=0)}")
    return replace(side, records=records)
