"""Reads from a profile where each node ran."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tpu_bench.errors import BenchError, counted
from tpu_bench.runtimes.onnxruntime.provider_options import CPU_PROVIDER

COMPUTE_OPS = re.compile("Conv|MatMul|Gemm|Attention|LSTM|GRU|RNN|Einsum")
_INTEGER = re.compile("^Q(?!uick)|Integer|[Qq]uantize")
_PRECISIONS = {"float": "FP32", "double": "FP64", "float16": "FP16", "bfloat16": "BF16"}
_PRECISIONS |= dict.fromkeys(("int8", "uint8"), "INT8")
Kernel = Mapping[str, Any]


def precision_of(kernel: Kernel) -> str:
    types = (name for each in kernel.get("input_type_shape", ())[:1] for name in each)
    return "INT8" if _INTEGER.search(kernel["op_name"]) else _PRECISIONS.get(next(types, ""), "")


def kernels_in(events: Sequence[Mapping[str, Any]]) -> list[Kernel]:
    """Copies between devices are no nodes of the model."""
    return [
        {**event["args"], "node": event["name"].removesuffix("_kernel_time")}
        for event in events
        if "provider" in event.get("args", {}) and not event["args"]["op_name"].startswith("Memcpy")
    ]


def report_fallbacks(kernels: Sequence[Kernel], provider: str) -> list[str]:
    """Log each node that another provider ran, and return the row's notes. Arithmetic on the CPU is an error."""
    fallbacks: dict[str, dict[str, str]] = {}  # by provider, the operator of each node; a loop runs one many times
    for kernel in kernels:
        if kernel["provider"] != provider:
            fallbacks.setdefault(kernel["provider"], {})[kernel["node"]] = kernel["op_name"]
    notes = []
    for other, nodes in fallbacks.items():
        name = other.removesuffix("ExecutionProvider")
        print(*(f"fell back to {name}: {node} ({operator})" for node, operator in nodes.items()), sep="\n")
        operators = ", ".join(f"{count} {operator}" for operator, count in Counter(nodes.values()).most_common())
        notes.append(f"{counted(len(nodes), 'node')} fell back to {name}: {operators}")
    if heavy := sorted(set(filter(COMPUTE_OPS.search, fallbacks.get(CPU_PROVIDER, {}).values()))):
        raise BenchError(f"{provider} left {', '.join(heavy)} to the CPU, so this would not measure it")
    if provider != CPU_PROVIDER and all(kernel["provider"] != provider for kernel in kernels):
        raise BenchError(f"{provider} ran no operator of this model, so this would not measure it")
    return notes
