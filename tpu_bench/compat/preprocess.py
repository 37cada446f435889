"""`tpu_perf.preprocess`"""

from __future__ import annotations

from tpu_bench.compat.harness import Function, registering

REGISTERED: dict[str, Function] = {}

preprocess_method = registering(REGISTERED)  # of `function(tree, config)`, which fills config["lmdb_out"]
