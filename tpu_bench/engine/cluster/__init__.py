"""Runs Steps on Dask workers. Dask connects the machines; a `Desk` on each worker runs a step as we do locally.

The client's side is `Cluster`, with a `Link` to each worker. The worker's side is `worker`, `desk` and `oracle`.
"""
