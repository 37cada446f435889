"""Counts a PyTorch model's convolutions and matrix products, by running it once."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from tpu_bench.runtimes.framework import Work, precision_name

# Leaving these out would give a count that is far too low.
_UNCOUNTED = re.compile(r"rnn|lstm|gru|_fft_|attention|transformer|_mm\b|^quantized\.(linear|conv)")


class _Counting(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.operations, self.is_complete, self.precisions, self.steps = 0, True, Counter[str](), 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = operator(*args, **(kwargs or {})), str(operator)
        self.steps += 1
        if formula := flop_registry.get(operator.overloadpacket):
            self.operations += formula(*args, **(kwargs or {}), out_val=result)
            self.precisions[precision_name(args[1].dtype)] += 1
        elif _UNCOUNTED.search(name):
            self.is_complete = False
            self.precisions += Counter(["INT8"] * name.startswith("quantized."))
        return result


def count(call: Callable[..., Any], tensors: Sequence[Any]) -> Work:
    """Fused attention would hide its products."""
    with torch.inference_mode(False), torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
        copies = [each.clone() for each in tensors]
        with _Counting() as counting:
            call(*copies)
    operations, is_written = counting.operations if counting.is_complete else None, any(x._version for x in copies)
    return Work(operations, counting.precisions, counting.steps, is_written)
