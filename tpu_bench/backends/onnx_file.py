"""Backend plugins import these names from here. They are defined in `models/onnx_file.py`."""

from tpu_bench.models.onnx_file import *  # noqa: F403
