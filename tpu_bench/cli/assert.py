"""`tpu-bench assert`"""

from __future__ import annotations

import argparse
from collections.abc import Iterable

from tpu_bench.cli import flags
from tpu_bench.cli.output import print_json, print_notes
from tpu_bench.errors import InputError, suggestion
from tpu_bench.pipeline import values
from tpu_bench.report.verdicts import gate_line, verdict_line
from tpu_bench.results.owed import Bounded
from tpu_bench.system.numerals import read_number
from tpu_bench.training import assertions
from tpu_bench.training.assertions import DEFAULT_COUNT, LOSS, SCENARIOS, Claim
from tpu_bench.verdict.judge import judge_values

USAGE = "SCENARIO FILE TARGET [N]"
_OF_TWO = ("determinism", "resume")
_FORMS = f"""scenarios:
  final_loss FILE TARGET [N]     the mean of the last N (10) of {SCENARIOS["final_loss"][0]} is below TARGET
  avg_step_time FILE TARGET [N]  that of {SCENARIOS["avg_step_time"][0]} is below TARGET
  avg_tflops FILE TARGET [N]     that of {SCENARIOS["avg_tflops"][0]} is above TARGET
  bounds FILE BOUND ...          any of 'mean(KEY) < 2.5', 'p90(KEY, 100) <= 1', 'min(KEY, all) > 0'
  determinism FILE FILE          both runs have the same value at every step
  resume SAVED RESTORED          the second run carries on from the first one's step and loss"""


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class, parser.epilog = argparse.RawDescriptionHelpFormatter, _FORMS
    add = parser.add_argument
    add("scenario", metavar="SCENARIO", help="see below")
    add("file", metavar="FILE", help="JSON Lines, CSV, a trainer_state.json, or TensorBoard events")
    add("rest", metavar="TARGET", nargs="+", help="or what else the scenario takes")
    add("--strict", action="store_true", help="refuse what is doubtful, such as fewer than N values")
    add(
        "--metric",
        type=flags.typed(values.words),
        action="extend",
        help=f"determinism, resume: the keys (default: {LOSS})",
    )
    add(
        "--atol",
        type=flags.typed(values.tolerance),
        help="determinism, resume: the difference may be ATOL + RTOL * |first|",
    )
    add("--rtol", type=flags.typed(values.tolerance), help="default: 0 for determinism, and 0.1 for resume")
    add(
        "--step",
        type=flags.typed(values.tolerance),
        help="resume: the checkpoint's step, if the saved run went on after it",
    )
    flags.add_json_flag(parser)


def main(args: argparse.Namespace) -> int:
    verdict = judge_values(list(_of_two_files(args) if args.scenario in _OF_TWO else _of_one_file(args)))
    if args.json:
        print_json([gate.to_json() for gate in verdict.gates])
    else:
        print(*map(gate_line, verdict.gates), sep="\n")
    print_notes([verdict_line(verdict)])
    return verdict.exit_code


def _of_one_file(args: argparse.Namespace) -> Iterable[Bounded]:
    if args.scenario not in (known := [*SCENARIOS, "bounds"]):
        raise InputError(f"unknown scenario {args.scenario!r}{suggestion(args.scenario, [*known, *_OF_TWO], cutoff=0)}")
    if any(value is not None for value in (args.metric, args.atol, args.rtol, args.step)):
        raise InputError("--metric, --atol, --rtol and --step are for determinism and resume; `bounds` takes any key")
    if args.scenario == "bounds":
        claims = list(map(assertions.read_claim, args.rest))
    else:
        target, count, *more = [*map(str, args.rest), str(DEFAULT_COUNT)]
        if len(more) > 1 or not count.isdecimal() or not 0 < int(count[:12]) < 10**9:
            raise InputError(f"{args.scenario} takes FILE TARGET [N], where N is a whole number above 0")
        key, relation = SCENARIOS[args.scenario]
        claims = [Claim("mean", key, int(count), relation, read_number(target, "TARGET", None))]
    return (assertions.check_claim(args.file, claim, args.strict) for claim in claims)


def _of_two_files(args: argparse.Namespace) -> Iterable[Bounded]:
    if len(args.rest) != 1:
        raise InputError(f"{args.scenario} takes two files")
    for key in args.metric or [LOSS]:
        if args.scenario == "determinism":
            yield from assertions.determinism(args.file, args.rest[0], key, args.atol or 0, args.rtol or 0)
        else:
            rtol = args.rtol if args.rtol is not None else 0.1 if args.atol is None else 0
            yield from assertions.resume(args.file, args.rest[0], key, args.atol or 0, rtol, args.step)
