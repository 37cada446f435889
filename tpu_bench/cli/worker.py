"""`tpu-bench worker`"""

from __future__ import annotations

import argparse
import asyncio
import os

from tpu_bench.backends import BACKENDS
from tpu_bench.cli import flags
from tpu_bench.engine.needs import BOARD_VARIABLE, TARGETS_VARIABLE
from tpu_bench.errors import counted, note, size_text, suggestion, warn
from tpu_bench.pipeline import values
from tpu_bench.pipeline.cluster import access_to
from tpu_bench.tree.targets import Targets

USAGE = "ADDRESS"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It works until it gets a signal, and joins again whenever it has lost the scheduler."
    add = parser.add_argument
    add("address", metavar="ADDRESS", help="of a `dask scheduler`, such as tls://head:8786")
    add("--name", help="for messages and rows (default: the host's, with the process id)")
    flags.add_limit_flags(add)
    add(
        "-t",
        "--target",
        type=flags.typed(values.words),
        action="extend",
        default=[],
        help="measure these, and no other target",
    )
    flags.add_devices_flag(add)
    flags.add_board_flag(add)
    add("--host", help="the address to listen on (default: the one that faces the scheduler)")
    add("--port", metavar="N", type=flags.typed(values.count), help="the port to listen on (default: any that is free)")
    flags.add_tls_flags(parser.add_argument_group("security").add_argument)


def main(args: argparse.Namespace) -> int:
    options = flags.options_from(args)
    access = access_to(args.address, "worker", options)
    from tpu_bench.engine.cluster import worker  # Dask is known to be there by now
    from tpu_bench.engine.cluster.access import refuse_if_open

    refuse_if_open(f"{access.address[:6]}{args.host or 'localhost'}", args.insecure)
    devices = ",".join(map(str, options.devices or [0]))
    given = {TARGETS_VARIABLE: ",".join(args.target), BOARD_VARIABLE: args.board, worker.DEVICES_VARIABLE: devices}
    os.environ.update({name: value for name, value in given.items() if value})
    os.environ[worker.INSECURE_VARIABLE] = "1" if args.insecure else ""
    limits = options.limits()
    tools = [finding.subject for name in BACKENDS.names() for finding in BACKENDS.get(name).diagnose() if finding.ok]
    offer = f"{counted(limits.cores, 'core')}, {size_text(limits.memory)}, devices {devices}; {', '.join(tools)}"
    note(f"offering {offer}; measuring {', '.join(args.target) or 'any target that no worker names'}")
    built_in = Targets({})
    for name in args.target:
        if name.lower() not in built_in.lower_case_names and (
            hint := suggestion(name, (x.name for x in built_in.all()))
        ):
            warn(f"only a zoo can have the target {name!r}{hint}")
    return 128 + asyncio.run(worker.serve(access, limits, tools, args.name, args.host, args.port))
