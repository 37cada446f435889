"""`tpu-bench repro`"""

from __future__ import annotations

import argparse

from tpu_bench.cli import explain, flags
from tpu_bench.cli.output import print_json, report_written
from tpu_bench.errors import InputError, warn
from tpu_bench.pipeline import values
from tpu_bench.pipeline.explaining.explain import repro
from tpu_bench.report.terminal import printable
from tpu_bench.system.redaction import redact

USAGE = "MODEL --out FILE [--against OLD]"
_ENDINGS = (".tar.gz", ".tgz", ".tar", ".zip")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", metavar="FILE", required=True, type=flags.typed(values.file_to_write), help=", ".join(_ENDINGS))
    add("--whole", action="store_true", help="pack the whole model, even if the culprit's subgraph would do")
    explain.add_flags(parser)
    parser.epilog = "Exit codes: 0 written; 1 a step failed; 2 bad usage, config or input."


def main(args: argparse.Namespace) -> int:
    if not args.out.name.lower().endswith(_ENDINGS):
        raise InputError(f"argument --out: the name must end in {', '.join(_ENDINGS[:-1])} or {_ENDINGS[-1]}")
    with explain.workbench_for("repro", args, args.prec or []) as bench:
        packed = repro(bench, [args.only] if args.only else [], args.budget, args.out, args.whole)
    if args.json:
        print_json({"archive": str(args.out), **packed.to_json()})
    else:
        lines = [packed.fault, "user data in the archive:", *(f"  {line}" for line in packed.user_data)]
        print(redact("\n".join(map(printable, lines))))
    if not packed.shows_the_fault:
        warn("its script shows no fault on this machine" + "; --against names a sound side" * (not args.against))
    report_written(args.out)
    return 0
