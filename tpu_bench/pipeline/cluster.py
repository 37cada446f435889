"""Joins the cluster that the options name. Dask loads only when they do."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from tpu_bench.errors import InputError, import_extra
from tpu_bench.pipeline.options import Options
from tpu_bench.pipeline.values import DEFAULT_CLUSTER_TIMEOUT
from tpu_bench.tree import BuildTree, Selected
from tpu_bench.tree.sources import user_cache

if TYPE_CHECKING:
    from tpu_bench.engine.cluster.access import Access
    from tpu_bench.engine.cluster.client import Cluster
    from tpu_bench.pipeline.plan import Work


def access_to(address: str, role: str, options: Options) -> Access:
    import_extra("distributed", "cluster")
    from tpu_bench.engine.cluster.access import access

    return access(address, role, options.tls_ca_file, options.tls_cert, options.tls_key, options.insecure)


def cluster_of(options: Options) -> AbstractContextManager[Cluster | None]:
    if options.cluster is None:
        if options.tls_ca_file or options.tls_cert or options.tls_key or options.insecure or options.cluster_timeout:
            raise InputError("--cluster-timeout, --insecure and the certificates go with --cluster")
        return nullcontext()
    if options.jobs or options.memory or any(options.devices):
        raise InputError("with --cluster, each worker has its own --jobs, --memory and --devices; give them there")
    access = access_to(options.cluster, "client", options)
    from tpu_bench.engine.cluster.client import Cluster

    return Cluster(access, options.cluster_timeout or DEFAULT_CLUSTER_TIMEOUT)


def check_workers(cluster: Cluster, tree: BuildTree, selected: Selected, work: Work) -> None:
    if cluster.devices != {("0",)} and tree.mentions("devices"):
        raise InputError("$(devices) cannot follow the workers' --devices; a command has $TPU_BENCH_DEVICE")
    shared = {path for step in work.steps.values() if step.shared for path in step.outputs}
    shared |= {f"{tree.zoo.data_dir}/"} if work.keeps_references else set()
    others: list[Path] = [tree.zoo.data_dir, user_cache() / "downloads"]
    folders = [tree.zoo.outdir, *(each for each in others if any(path.startswith(f"{each}/") for path in shared))]
    configs = [tree.zoo.file.path, *dict.fromkeys(case.file for case in selected.cases)]
    cluster.prepare(work.steps.values(), folders, configs)
