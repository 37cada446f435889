"""Build, time and check a zoo of models on accelerators."""

import os

__version__ = "0.2.0.dev0"

# These are read when each library is first imported, and every step inherits them.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
