"""`tpu-bench make-table`"""

from __future__ import annotations

import argparse
from pathlib import Path

from tpu_bench.cli import flags
from tpu_bench.cli.output import report_written
from tpu_bench.compat.qps_sheet import write_sheet
from tpu_bench.errors import InputError, Location
from tpu_bench.pipeline import values
from tpu_bench.report.tables import UNKNOWN
from tpu_bench.results.stats_file import read_stats
from tpu_bench.tree import BuildTree
from tpu_bench.tree.targets import DEFAULT_CHIP
from tpu_bench.tree.zoo import Zoo

USAGE = "--stat CSV"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stat", metavar="CSV", required=True, type=Path, help="a stats.csv")
    parser.add_argument("--root", "--model-zoo", metavar="DIR", help="the zoo's root, for each model's class")
    parser.add_argument("-t", "--target", help=f"the sheet's name (default: the rows' target, or {DEFAULT_CHIP})")
    parser.add_argument(
        "-O",
        "--out",
        "--table-name",
        metavar="FILE",
        type=flags.typed(values.file_to_write),
        default="formatted_result.xlsx",
        help="default: %(default)s",
    )


def main(args: argparse.Namespace) -> int:
    zoo = Zoo(args.root)
    rows = [row for row in read_stats(args.stat) if row.cells["prec"] != UNKNOWN]  # of broken configs
    target = zoo.targets.get(args.target or next((row.cells.get("target") for row in rows), None) or DEFAULT_CHIP)
    rows = [row for row in rows if row.cells.get("target", target.name).lower() == target.name.lower()]
    if not rows:
        raise InputError(f"no row is for {target.name}", Location(str(args.stat)))
    classes = {name: Path(file).relative_to(zoo.root).parts[0] for file, name in BuildTree(zoo).names()}
    write_sheet(args.out, target.name, rows, classes, has_fp16=target.name != "BM1684")
    report_written(args.out)
    return 0
