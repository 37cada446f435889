"""`tpu-bench run`"""

from __future__ import annotations

import argparse

from tpu_bench.cli import flags, values
from tpu_bench.cli.judging import Judgement, add_judging_flags
from tpu_bench.cli.output import report_written
from tpu_bench.cli.stage import add_stage_flags, run_stage
from tpu_bench.engine.cache import Cache
from tpu_bench.errors import InputError
from tpu_bench.report.csv_file import write_csv
from tpu_bench.report.tables import launch_time_rows
from tpu_bench.stages.work import WorkResult


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("SOPHGO chips").add_argument
    flags.add_board_flag(add)
    add("--estimate", action="store_true", help="with no board, report the compiler's estimates")
    add("--cmodel", action="store_true", help="add the compiler's estimates as further columns")
    add("--use-cache", action="store_true", help="MLIR: read saved bmrt_test logs instead of running it")
    add("--parallel", nargs="?", const="true", default="", metavar="true", help="BM1688: also time a copy on each core")
    add("--launch-time-csv", action="store_true", help="also write launch_time.csv")
    parser.add_argument(
        "--against",
        metavar="OTHER_OUTDIR",
        type=values.outdir,
        help="time its builds in alternation with ours, and compare",
    )
    add_judging_flags(parser)
    add_stage_flags(parser)


def main(args: argparse.Namespace) -> int:
    if sum([args.estimate, args.use_cache, bool(args.board)]) > 1:
        raise InputError("give only one of --board, --estimate and --use-cache")
    if args.against and (args.baseline or args.estimate or args.use_cache):
        raise InputError(
            "--against times both builds now, so it goes with none of --baseline, --estimate and --use-cache"
        )
    options = {name: getattr(args, name) for name in ("against", "board", "estimate", "cmodel", "use_cache")}
    parallel = args.parallel.lower() not in ("", "false", "no", "off", "0")
    return run_stage(
        "run", args, Judgement, _write_launch_times if args.launch_time_csv else None, parallel=parallel, **options
    )


def _write_launch_times(result: WorkResult, _: Cache) -> None:
    if not result.cases:
        return
    path = result.cases[0].case.outdir / "launch_time.csv"
    write_csv(path, launch_time_rows(result.records))
    report_written(path)
