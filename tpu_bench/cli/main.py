"""Picks the command, and turns whatever goes wrong into a message and an exit code."""

from __future__ import annotations

import re
import signal
import sys

from tpu_bench.cli.parsers import COMMANDS, TPU_PERF_NAMES, command_parser, general_parser, module_of


def main(argv: list[str] | None = None) -> int:
    try:
        return _dispatch(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _dispatch(argv: list[str]) -> int:
    parser = general_parser()
    position = next((index for index, word in enumerate(argv) if not word.startswith("-")), len(argv))
    general = parser.parse_args(argv[:position])
    if position == len(argv):
        parser.print_help(sys.stderr)
        return 2

    from tpu_bench.cli.diagnostics import guarded
    from tpu_bench.errors import suggestion

    name = argv[position].replace("_", "-")
    if (name := TPU_PERF_NAMES.get(name, name)) not in COMMANDS:
        parser.error(f"unknown command {argv[position]!r}{suggestion(name, COMMANDS)}")
    flags = command_parser(name)
    args, unknown = flags.parse_known_intermixed_args(list(map(_with_hyphens, argv[position + 1 :])))
    if unknown:
        hint = suggestion(unknown[0].partition("=")[0], flags._option_string_actions)
        flags.error(f"unknown argument {unknown[0]}{hint}")
    return guarded(lambda: module_of(name).main(args), debug=general.debug or args.debug)


def _with_hyphens(word: str) -> str:
    """tpu-perf and llm-load-test write their flags with underscores."""
    return re.sub(r"^--[\w-]+", lambda flag: flag[0].replace("_", "-"), word)
