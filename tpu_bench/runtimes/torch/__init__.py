"""PyTorch: a user's module or a model of the Hugging Face Hub, run as it is, compiled, or exported to ONNX."""

import os

# Inductor would start a pool of compiling processes beside the timing.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
