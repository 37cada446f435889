"""Picks the command, and turns whatever goes wrong into a message and an exit code."""

from __future__ import annotations

import argparse
import importlib
import sys

from tpu_bench import __version__

# Only the chosen command's module is imported, so that `--help` is quick.
COMMANDS = {
    "build": "build each case's variants",
    "lmdb": "decode and preprocess data sets into LMDB",
    "run": "time each variant, and write stats.csv",
    "precision": "check each variant's accuracy",
    "compare": "say what got worse between two runs, or two targets",
    "report": "write a run as HTML, xlsx, Markdown, JUnit or JSON",
    "history": "list the runs that are kept",
    "assert": "gate a training run on its metrics file",
    "parity": "check that a cluster trains as one machine does",
    "load": "load-test an LLM server",
    "worker": "run the steps that a cluster sends to this machine",
    "list": "print the selected cases, one a line",
    "show": "print a case's values, and where each comes from",
    "check": "look for mistakes in the configs, without running anything",
    "init": "start a zoo, or a case from an ONNX file",
    "doctor": "say what this machine can run, and what is missing",
    "clean": "delete builds, to reclaim disk space",
    "make_table": "turn a stats.csv into tpu-perf's spreadsheet",
    "eject": "pack an outdir, to carry it to a board",
}
TPU_PERF_NAMES = {"make_lmdb": "lmdb", "precision_benchmark": "precision"}


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="tpu-bench",
        usage="tpu-bench [--version] [--debug] COMMAND ...",
        description="Build, time and check a zoo of models on accelerators.\n\ncommands:\n"
        + "\n".join(f"  {name:12}{summary}" for name, summary in COMMANDS.items()),
        epilog="`tpu-bench COMMAND --help` lists a command's flags. make_lmdb and precision_benchmark work too.\n"
        "Exit codes: 0 all passed; 1 a step or a gate failed; 2 bad usage, config or input; 128+N after signal N.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"tpu-bench {__version__}")
    parser.add_argument("--debug", action="store_true", help="show a traceback with each error")
    position = next((index for index, word in enumerate(argv) if not word.startswith("-")), len(argv))
    general = parser.parse_args(argv[:position])
    if position == len(argv):
        parser.print_help(sys.stderr)
        return 2

    from tpu_bench.cli.diagnostics import guarded
    from tpu_bench.errors import suggestion

    name = TPU_PERF_NAMES.get(argv[position], argv[position])
    if name not in COMMANDS:
        parser.error(f"unknown command {name!r}{suggestion(name, COMMANDS)}")
    command = importlib.import_module(f"tpu_bench.cli.{name}")
    flags = argparse.ArgumentParser(
        prog=f"tpu-bench {name}",
        usage=f"tpu-bench {name} {getattr(command, 'USAGE', '[MODEL ...]')} [flags]".replace("  ", " "),
        description=COMMANDS[name][0].upper() + COMMANDS[name][1:] + ".",
        allow_abbrev=False,
    )
    command.add_flags(flags)
    flags.add_argument("--debug", action="store_true", help="show a traceback with each error")
    args, unknown = flags.parse_known_intermixed_args(argv[position + 1 :])
    if unknown:
        flags.error(
            f"unknown argument {unknown[0]}{suggestion(unknown[0].partition('=')[0], flags._option_string_actions)}"
        )
    return guarded(lambda: command.main(args), debug=general.debug or args.debug)
