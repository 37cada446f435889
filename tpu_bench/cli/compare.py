"""`tpu-bench compare`"""

from __future__ import annotations

import argparse
import sys

from tpu_bench.cli import flags
from tpu_bench.cli.output import print_json, print_notes
from tpu_bench.pipeline.review import compare
from tpu_bench.report.verdicts import comparison_text, detail_lines, verdict_line
from tpu_bench.system.redaction import redact

USAGE = "[OLD [NEW ...]]"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit codes: 0 passed; 1 something got worse, or NEW has failed; 2 NEW cannot be judged."
    add = parser.add_argument
    add(
        "old",
        metavar="OLD",
        nargs="?",
        help="a run id, a tag, `latest`, `previous` (default), `accepted`, a folder or a stats.csv",
    )
    add("new", metavar="NEW", nargs="*", help="the same (default: latest); several, such as shards, read as one")
    flags.add_review_flags(add)
    add("--across-targets", action="store_true", help="line up the models of two targets; one run may be both sides")
    add("-t", "--target", action="append", help="keep these; with --across-targets, OLD's and NEW's")
    flags.add_json_flag(parser)
    flags.add_zoo_flags(parser)


def main(args: argparse.Namespace) -> int:
    result = compare(args.old, args.new, flags.options_from(args))
    assert result.comparison
    if args.json:
        print_json(result.comparison.to_json() | result.judged.to_json())
    else:
        print(redact(f"{verdict_line(result.judged, sys.stdout)}\n{comparison_text(result.comparison)}"))
    print_notes(detail_lines(result.judged))
    return result.exit_code
