"""The flags of a cluster, for the stages and for `worker`. Dask loads only when they are used."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from tpu_bench.cli import flags, values
from tpu_bench.errors import InputError, import_extra

if TYPE_CHECKING:
    from tpu_bench.engine.cluster.access import Access
    from tpu_bench.engine.cluster.client import Cluster

DEFAULT_TIMEOUT, LEAST_TIMEOUT = 30, 2


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a cluster").add_argument
    add("--cluster", metavar="ADDRESS", help="send the steps to the workers of this `dask scheduler`")
    add(
        "--cluster-timeout",
        metavar="SECONDS",
        type=values.seconds,
        default=DEFAULT_TIMEOUT,
        help=f"the wait for a worker, and for one that is cut off to end its steps (default: {DEFAULT_TIMEOUT})",
    )
    add_tls_flags(add)


def add_tls_flags(add: Callable[..., object]) -> None:
    add("--tls-ca-file", metavar="FILE", help="the certificate of the authority that all machines trust")
    add("--tls-cert", metavar="FILE", help="this machine's certificate")
    add("--tls-key", metavar="FILE", help="and its key")
    add("--insecure", action="store_true", help="do without TLS beyond loopback: anyone there can run commands")


def access_from(address: str, role: str, args: argparse.Namespace) -> Access:
    import_extra("distributed", "cluster")
    from tpu_bench.engine.cluster.access import access

    return access(address, role, args.tls_ca_file, args.tls_cert, args.tls_key, args.insecure)


def cluster_from(args: argparse.Namespace) -> AbstractContextManager[Cluster | None]:
    if args.cluster is None:
        return nullcontext()
    if args.jobs or args.memory or flags.devices_from(args) != [0]:
        raise InputError("with --cluster, each worker has its own --jobs, --memory and --devices; give them there")
    if args.cluster_timeout < LEAST_TIMEOUT:
        raise InputError(f"--cluster-timeout must be at least {LEAST_TIMEOUT}")
    access = access_from(args.cluster, "client", args)
    from tpu_bench.engine.cluster.client import Cluster

    return Cluster(access, args.cluster_timeout)
