"""`tpu-bench parity`"""

from __future__ import annotations

import argparse
from pathlib import Path

from tpu_bench.cli import flags
from tpu_bench.cli.output import print_json, print_notes, report_written
from tpu_bench.errors import InputError, counted, note, warn
from tpu_bench.pipeline import values
from tpu_bench.report.parity import plot, rows_text, step_rows, summary_rows
from tpu_bench.report.verdicts import gate_line, verdict_line
from tpu_bench.training.parity import Parity, Tolerance, step_text
from tpu_bench.training.trainer_logs import METRICS, Layout, plain_name
from tpu_bench.verdict.judge import judge_values

USAGE = "DIR [EPOCH STEP [INDEX]]"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add, usual = parser.add_argument, Layout()
    add("folder", metavar="DIR", type=Path, help="it holds the logs; alone, it sums up the whole run")
    add("epoch", metavar="EPOCH", type=int, nargs="?", help="with STEP: print each metric there")
    add("step", metavar="STEP", type=int, nargs="?")
    add("index", metavar="INDEX", nargs="?", help="print this metric at every step: its number from 1, or its name")
    add(
        "--atol", type=flags.typed(values.tolerance), help="make it a gate: the error may be ATOL + RTOL * |standalone|"
    )
    add("--rtol", type=flags.typed(values.tolerance))
    add("--per-trainer", action="store_true", help="gate each trainer, and not only their mean")
    add(
        "--trainers",
        metavar="N",
        type=flags.typed(values.count),
        help="how many there should be, so that a missing last one is noticed",
    )
    add(
        "--plot",
        metavar="FILE",
        type=flags.typed(values.file_to_write),
        help="draw the curves into a .png, .svg or .pdf",
    )
    add("--standalone-log", metavar="NAME", default=usual.standalone, help="default: %(default)s")
    add("--trainer-logs", metavar="PATTERN", default=usual.trainers, help="default: %(default)s")
    add("--metric", type=flags.typed(values.words), action="extend", help=f"default: {','.join(usual.metrics)}")
    add("--jsonl", action="store_true", help="the logs are JSON Lines, with `step` and perhaps `epoch`")
    flags.add_json_flag(parser)


def main(args: argparse.Namespace) -> int:
    is_gate = args.atol is not None or args.rtol is not None
    if (args.epoch is None) != (args.step is None):
        raise InputError("EPOCH goes with STEP")
    if args.per_trainer and not is_gate:
        raise InputError("--per-trainer goes with --atol or --rtol")
    if args.plot and args.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError("--plot takes a .png, .svg or .pdf")
    if args.metric and len(set(map(plain_name, args.metric))) < len(args.metric):
        raise InputError("--metric names one metric twice")
    tolerance = Tolerance(args.atol or 0, args.rtol or 0, args.per_trainer) if is_gate else None
    parity = Parity(
        args.folder, Layout(args.standalone_log, args.trainer_logs, args.metric or METRICS, args.jsonl, args.trainers)
    )

    for name in (name for column, name in enumerate(parity.metrics) if not parity.is_logged[:, column].any()):
        if args.metric:
            raise InputError(f"--metric: the standalone log has no {name!r}")
        warn(f"the standalone log has no {name}, so that is not compared")
    rows = range(len(parity.steps)) if args.step is None or args.index else [_row(parity, (args.epoch, args.step))]
    columns = [column for column in range(len(parity.metrics)) if parity.is_logged[rows, column].any()]
    columns = [parity.column(args.index)] if args.index else columns
    table = summary_rows(parity, columns, tolerance) if args.step is None else step_rows(parity, rows, columns)
    verdict = judge_values(list(parity.bounded_errors(tolerance, rows, columns)) if tolerance else [])
    if args.json:
        found = {"trainers": parity.trainers, "rows": table, "problems": parity.problems}
        print_json(found | {"gates": [gate.to_json() for gate in verdict.gates]} | verdict.to_json())
    else:
        lines = [f"{counted(len(parity.trainers), 'trainer')}, {counted(len(parity.steps), 'step')}", rows_text(table)]
        print(*lines, *(f"problem: {x}" for x in parity.problems), *map(gate_line, verdict.gates), sep="\n")
    print_notes([verdict_line(verdict)])
    if not is_gate:
        note("nothing was judged; --atol or --rtol makes this a gate")
    if args.plot:
        plot(parity, columns, args.plot)
        report_written(args.plot)
    return verdict.exit_code


def _row(parity: Parity, step: tuple[int, int]) -> int:
    if step not in parity.steps:
        nearest = min(parity.steps, key=lambda other: (abs(other[0] - step[0]), abs(other[1] - step[1])))
        raise InputError(f"the standalone log has no {step_text(step)}; the nearest is {step_text(nearest)}")
    return parity.steps.index(step)
