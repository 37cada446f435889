"""Backend plugins import these names from here. They are defined in `models/`."""

from tpu_bench.models.feed import prove_it_runs as prove_it_runs
from tpu_bench.models.session import *  # noqa: F403
from tpu_bench.models.session import with_provenance

signed = with_provenance  # its name in 0.1.0
