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
        type=_timeout,
        help=f"the wait for a worker, and for one that is cut off to end its steps (default: {DEFAULT_TIMEOUT})",
    )
    add_tls_flags(add)


def _timeout(text: str) -> float:
    if (seconds := values.tolerance(text)) < LEAST_TIMEOUT:
        raise argparse.ArgumentTypeError(f"expected {LEAST_TIMEOUT} seconds or more, not {text!r}")
    return seconds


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
        if args.tls_ca_file or args.tls_cert or args.tls_key or args.insecure or args.cluster_timeout:
            raise InputError("--cluster-timeout, --insecure and the certificates go with --cluster")
        return nullcontext()
    if args.jobs or args.memory or flags.devices_from(args) != [0]:
        raise InputError("with --cluster, each worker has its own --jobs, --memory and --devices; give them there")
    access = access_from(args.cluster, "client", args)
    from tpu_bench.engine.cluster.client import Cluster

    return Cluster(access, args.cluster_timeout or DEFAULT_TIMEOUT)
