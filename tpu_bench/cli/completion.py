"""`tpu-bench completion`"""

from __future__ import annotations

import argparse
from typing import Any

import shtab

from tpu_bench.cli.parsers import COMMANDS, command_parser, general_parser
from tpu_bench.tree.targets import Targets

USAGE = "SHELL"
_NAMES = "tpu-bench list --full 2>/dev/null | awk '!seen[$1]++ {print $1}'"
_PREAMBLE = {
    "bash": f"_tpu_bench_models() {{ {_NAMES} | awk -v start=\"$1\" 'index($0, start) == 1 || !start'; }}",
    "zsh": f'_tpu_bench_models() {{ compadd -- ${{(f)"$({_NAMES})"}}; }}',
}
_BY_METAVAR: dict[Any, Any] = {
    "MODEL": dict.fromkeys(_PREAMBLE, "_tpu_bench_models"),
    **dict.fromkeys(("DIR", "OTHER_OUTDIR"), shtab.DIRECTORY),
    **dict.fromkeys(("FILE", "CSV", "LIST", "RUN", "OLD", "NEW", "DIR | MODEL"), shtab.FILE),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = 'In ~/.bashrc: eval "$(tpu-bench completion bash)". In ~/.zshrc, after compinit, the same with zsh.'
    parser.add_argument("shell", metavar="SHELL", choices=list(_PREAMBLE), help="bash or zsh")


def main(args: argparse.Namespace) -> int:
    parser = general_parser()
    commands = parser.add_subparsers()
    for name, summary in COMMANDS.items():
        own = command_parser(name)
        for action in own._actions:
            if action.metavar in _BY_METAVAR:
                vars(action)["complete"] = _BY_METAVAR[action.metavar]
            elif action.dest == "target":
                action.choices = [target.name for target in Targets({}).all()]
        commands.add_parser(name, parents=[own], add_help=False, help=summary)
    parser.description = None
    print(shtab.complete(parser, args.shell, preamble=_PREAMBLE[args.shell]))
    return 0
