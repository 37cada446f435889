"""The preload module for Dask's own launchers: `dask worker --preload tpu_bench.worker`."""

from tpu_bench.engine.cluster.worker import dask_setup

__all__ = ["dask_setup"]
