"""A loaded model, the same on every backend. Only steps import this."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tpu_bench.data.database import Sample
from tpu_bench.errors import InputError

T = TypeVar("T")


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float = 1.0  # of a quantised tensor: real = (stored - zero_point) * scale
    zero_point: int = 0


class Session(Protocol):
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    tools: Mapping[str, str]  # the runtime's name and version

    def infer(self, arrays: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        """Run one batch. Nothing is quantised for the caller."""


def open_session(description: Mapping[str, Any]) -> Session:
    arguments = dict(description)
    session: Session = pkgutil.resolve_name(arguments.pop("open"))(**arguments)
    return session


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def stack(samples: Sequence[Sample], inputs: Sequence[Tensor]) -> NDArray[Any]:
    """Return one batch for a model's only input. A short batch is filled up with its last sample."""
    if len(inputs) != 1:
        raise InputError(f"`input` makes one tensor a sample, but the model has {len(inputs)} inputs")
    wanted = inputs[0]
    for sample in samples:
        if sample.tensor.shape != wanted.shape[1:]:
            raise InputError(
                f"`input` turns {sample.name} into {list(sample.tensor.shape)}, but the model takes "
                f"{list(wanted.shape[1:])} a sample; check `resize`, `crop`, `color` and `layout`"
            )
    tensors = [sample.tensor for sample in samples]
    batch = np.stack(tensors + tensors[-1:] * (wanted.shape[0] - len(tensors)))
    if np.issubdtype(wanted.dtype, np.integer) and np.issubdtype(batch.dtype, np.floating):
        limits = np.iinfo(wanted.dtype)
        batch = np.clip(np.round(batch / wanted.scale + wanted.zero_point), limits.min, limits.max)
    return batch.astype(wanted.dtype, copy=False)


def infer_samples(session: Session, samples: Sequence[Sample]) -> list[dict[str, NDArray[Any]]]:
    """Run up to one batch of samples, and return each one's outputs as real values."""
    size = session.inputs[0].shape[0]
    outputs = {}
    for tensor, array in zip(session.outputs, session.infer([stack(samples, session.inputs)]), strict=True):
        if (tensor.scale, tensor.zero_point) != (1, 0):
            array = (array.astype(np.float32) - tensor.zero_point) * tensor.scale
        if array.shape[:1] == (size,):
            outputs[tensor.name] = array
        elif size == 1:
            outputs[tensor.name] = array[None]
        else:
            raise InputError(f"the output {tensor.name!r} has the shape {array.shape}, not a batch of {size}")
    return [{name: array[index] for name, array in outputs.items()} for index in range(len(samples))]


def example_inputs(inputs: Sequence[Tensor]) -> list[NDArray[Any]]:
    """Return seeded noise. Integer inputs are often indexes or masks, for which 1 is the safest value."""
    random = np.random.default_rng(0)
    return [
        random.standard_normal(tensor.shape).astype(tensor.dtype)
        if np.issubdtype(tensor.dtype, np.floating)
        else np.ones(tensor.shape, tensor.dtype)
        for tensor in inputs
    ]
