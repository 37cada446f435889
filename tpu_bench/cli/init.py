"""`tpu-bench init`"""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from tpu_bench.cli import starters
from tpu_bench.cli.output import report_written
from tpu_bench.errors import InputError
from tpu_bench.tree.root import find_root, given_root

USAGE = "[DIR | MODEL.onnx]"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="DIR | MODEL.onnx", nargs="?", default=".", help="default: a zoo in this folder"
    )
    parser.add_argument("--name", help="the new case's name (default: the file's)")
    parser.add_argument("--root", metavar="DIR", help="the zoo for the new case (default: found, or started here)")


def main(args: argparse.Namespace) -> int:
    path = Path(args.path).expanduser().resolve()
    if path.is_file() or args.path.lower().endswith(".onnx"):
        root = given_root(args.root) if args.root else find_root(Path.cwd())
        name = args.name or Path(args.path).stem
        files = {} if root else starters.empty_zoo(Path.cwd())
        files |= starters.onnx_case((root or Path.cwd()) / name, name, Path(args.path).expanduser().absolute())
        advice = f"tpu-bench run {shlex.quote(name)}" + (f" --root {shlex.quote(args.root)}" if args.root else "")
    elif args.name or args.root:
        raise InputError("--name and --root go with an ONNX file: tpu-bench init MODEL.onnx")
    else:
        files = starters.empty_zoo(path) | starters.example_case(path)
        advice = ("" if path == Path.cwd() else f"cd {shlex.quote(args.path)} && ") + "tpu-bench run"
    report_written(*starters.write_new(files))
    print(f"next: {advice}")
    return 0
