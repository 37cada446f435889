"""`tpu-bench list`"""

from __future__ import annotations

import argparse

from tpu_bench.cli import flags
from tpu_bench.cli.output import case_data, print_json, report_broken
from tpu_bench.report.terminal import aligned


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_selection_flags(parser)
    flags.add_json_flag(parser)


def main(args: argparse.Namespace) -> int:
    options = flags.options_from(args)
    tree = options.tree()
    selected = tree.select(options.selection())
    root = f"{tree.zoo.root}/"
    if args.json:
        print_json([case_data(case) for case in selected.cases])
    elif selected.cases:
        rows = [
            (case.name, case.shape_key or "-", case.target.name, case.kind.value, case.file.removeprefix(root))
            for case in selected.cases
        ]
        print(aligned(rows))
    return report_broken(selected.broken)
