"""Stacks samples into a model's batches, and takes its outputs apart again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tpu_bench.data.database import UNNAMED, Feed, Sample
from tpu_bench.errors import InputError
from tpu_bench.models.session import OPEN, Arrays, Session, Tensor

T = TypeVar("T")
Outputs = dict[str, NDArray[Any]]


def batch_size(inputs: Sequence[Tensor]) -> int:
    return inputs[0].shape[0] if inputs[0].shape else 1


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def stacked(samples: Iterable[Sample], inputs: Sequence[Tensor]) -> Iterator[Arrays]:
    """Yield an array for each input, batch by batch. A short batch is filled up with its last sample."""
    size = batch_size(inputs)
    for feeds in in_batches(((sample.name, feed) for sample in samples for feed in sample.feeds), size):
        feeds += feeds[-1:] * (size - len(feeds))
        yield [_stack([_fitted(name, feed, tensor, inputs) for name, feed in feeds], tensor) for tensor in inputs]


def _fitted(sample: str, feed: Feed, tensor: Tensor, inputs: Sequence[Tensor]) -> NDArray[Any]:
    """Return one sample's part of an input, with a batch axis of 1."""
    if UNNAMED in feed and len(inputs) != 1:
        raise InputError(f"`input` makes one tensor a sample, but the model has {len(inputs)} inputs")
    if (array := feed.get(tensor.name, feed.get(UNNAMED))) is None:
        raise InputError(f"the model takes {tensor.name!r}, but `input` makes {', '.join(feed)} of {sample}")
    for candidate in (array[None], array):
        wanted = (1, *tensor.shape[1:]) if tensor.shape[:1] == (batch_size(inputs),) else tensor.shape
        if len(wanted) == candidate.ndim and all(a in (OPEN, b) for a, b in zip(wanted, candidate.shape, strict=True)):
            return candidate
    advice = "`resize`, `crop`, `color` and `layout`" if UNNAMED in feed else "`length` and `shapes`"
    shapes = f"into {list(array.shape)}, but the model takes {list(tensor.shape[1:])} a sample"
    raise InputError(f"`input` turns {sample} {shapes}; check {advice}")


def _stack(parts: list[NDArray[Any]], tensor: Tensor) -> NDArray[Any]:
    if tensor.shape[:1] != (len(parts),):  # an input with no batch axis
        if not all(np.array_equal(part, parts[0]) for part in parts):
            raise InputError(f"samples differ in {tensor.name!r}, which has no batch axis; use a batch of 1")
        batch = parts[0]
    elif len({part.shape for part in parts}) > 1:
        raise InputError("samples of different sizes cannot share a batch; use a batch of 1, or give them one size")
    else:
        batch = np.concatenate(parts)
    if np.issubdtype(tensor.dtype, np.integer) and np.issubdtype(batch.dtype, np.floating):
        limits = np.iinfo(tensor.dtype)
        batch = np.clip(np.round(batch / tensor.scale + tensor.zero_point), limits.min, limits.max)
    return batch.astype(tensor.dtype, copy=False)


def real_outputs(session: Session, arrays: Arrays) -> Outputs:
    """Run one batch, and undo any quantisation of its outputs."""
    return {
        tensor.name: (array.astype(np.float32) - tensor.zero_point) * tensor.scale
        if (tensor.scale, tensor.zero_point) != (1, 0)
        else array
        for tensor, array in zip(session.outputs, session.infer(arrays), strict=True)
    }


def infer_samples(session: Session, samples: Sequence[Sample]) -> list[list[Outputs]]:
    """Return, for each sample, the outputs of each of its feeds."""
    size = batch_size(session.inputs)
    batches = (real_outputs(session, arrays) for arrays in stacked(samples, session.inputs))
    results = (each for outputs in batches for each in _split_batch(outputs, size))
    return [list(islice(results, len(sample.feeds))) for sample in samples]


def _split_batch(outputs: Outputs, size: int) -> list[Outputs]:
    for name, array in outputs.items():
        if array.shape[:1] != (size,):
            if size > 1:
                raise InputError(f"the output {name!r} has the shape {array.shape}, not a batch of {size}")
            outputs[name] = array[None]
    return [{name: array[index] for name, array in outputs.items()} for index in range(size)]
