"""PyTorch: a user's module or a model of the Hugging Face Hub, run as it is, compiled, or exported to ONNX."""

import atexit
import gc
import os

atexit.register(gc.freeze)  # or Python would walk through all of PyTorch as it exits

# Inductor would start a pool of compiling processes beside the timing.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
