"""Runs Steps on Dask workers. Dask connects the machines; a `WorkerService` on each runs steps as we do locally.

The client's side is `Cluster`, with a `Link` to each worker. The worker's side is `worker`, `worker_service` and
`probe_process`.
"""
