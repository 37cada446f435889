"""Backend plugins import these names from here. They are defined in `models/session.py`."""

from tpu_bench.models.session import *  # noqa: F403
from tpu_bench.models.session import with_provenance

signed = with_provenance  # its name in 0.1.0
