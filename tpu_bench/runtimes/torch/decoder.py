"""One step of a causal language model, with its cache of keys and values as plain inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tpu_bench.runtimes.declared import Declared

_PARTS = ("key", "value")


def cache_inputs(module: Any) -> list[Declared]:
    """Return none for another kind of model, or of cache, such as Mamba's."""
    from transformers.cache_utils import Cache, DynamicLayer, DynamicSlidingWindowLayer

    if not module.can_generate() or module.config.is_encoder_decoder:
        return []
    with torch.no_grad():
        result = module(input_ids=torch.ones((1, 2), dtype=torch.int64), use_cache=True, return_dict=True)
    layers: Sequence[Any] = next((each.layers for each in result.values() if isinstance(each, Cache)), [])
    if not all(type(each) in (DynamicLayer, DynamicSlidingWindowLayer) and each.keys is not None for each in layers):
        return []
    return [
        Declared(f"past_key_values.{number}.{part}", ["batch", each.shape[1], "past", each.shape[3]], "float32")
        for number, layer in enumerate(layers)
        for part, each in zip(_PARTS, (layer.keys, layer.values), strict=True)
    ]


def step(module: Any, given: Mapping[str, Any], cache_keyword: str, past: Sequence[Any]) -> dict[str, Any]:
    from transformers.cache_utils import DynamicCache

    cache = DynamicCache(config=module.config)
    for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True) if past[0].shape[2] else ():
        # `update` would copy the past, which a real generation does only inside the step.
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
        if layer.is_sliding:
            layer.cumulative_length = keys.shape[2]
            layer.keys, layer.values = (each[:, :, 1 - layer.sliding_window :] for each in (keys, values))
    logits = module(**given, **{cache_keyword: cache}, use_cache=True, return_dict=True).logits
    present = {
        f"present.{number}.{part}": each
        for number, layer in enumerate(cache.layers)
        for part, each in zip(_PARTS, (layer.keys, layer.values), strict=True)
    }
    return {"logits": logits, **present}
