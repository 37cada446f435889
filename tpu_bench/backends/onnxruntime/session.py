"""Backend plugins open this Session by its place in 0.1.0."""

from tpu_bench.runtimes.onnxruntime.session import Session as Session
