"""Stacks samples into a model's batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tpu_bench.data.casting import as_input, check_kind
from tpu_bench.data.database import UNNAMED, Feed, Pixels, Sample
from tpu_bench.errors import InputError
from tpu_bench.models.session import OPEN, Arrays, Tensor, example_inputs

T = TypeVar("T")
Outputs = dict[str, NDArray[Any]]


def batch_size(inputs: Sequence[Tensor]) -> int:
    return next((size for size in map(_batch_of, inputs) if size), 1)


def _batch_of(tensor: Tensor) -> int | None:
    return None if tensor.batch_axis is None or not tensor.shape else tensor.shape[tensor.batch_axis]


def in_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def default_feed(inputs: Sequence[Tensor]) -> Feed:
    """Return a whole batch of each input that samples need not have: one in `input_values`, or an empty one."""
    feed = {}
    for tensor in (each for each in inputs if each.given is not None or 0 in each.shape):
        (array,) = example_inputs([tensor])
        if isinstance(tensor.given, dict) and (size := _batch_of(tensor)):  # a sample's place must not matter
            array = array.take([0] * size, tensor.batch_axis)
        feed[tensor.name] = array
    return feed


def stacked(samples: Iterable[Sample], inputs: Sequence[Tensor]) -> Iterator[Arrays]:
    if first := next(remaining := iter(samples), None):
        yield from Batcher(first, inputs, default_feed(inputs)).batches(chain([first], remaining))


class Batcher:
    """Stacks samples like the first. One that has the inputs' whole shapes is a batch by itself."""

    def __init__(self, first: Sample, inputs: Sequence[Tensor], defaults: Feed) -> None:
        self._inputs, self._defaults, self.size = inputs, defaults, batch_size(inputs)
        self.axes = [tensor.batch_axis if _batch_of(tensor) == self.size else None for tensor in inputs]
        whole: list[int | None] = [None] * len(inputs)
        if not self._fits(first.feeds[0], self.axes) and self._fits(first.feeds[0], whole):
            self.size, self.axes = 1, whole

    def batches(self, samples: Iterable[Sample]) -> Iterator[Arrays]:
        """Yield an array for each input, batch by batch. A short batch is filled up with its last sample."""
        for feeds in in_batches(((sample.name, feed) for sample in samples for feed in sample.feeds), self.size):
            feeds += feeds[-1:] * (self.size - len(feeds))
            yield [self._stack(feeds, tensor, axis) for tensor, axis in zip(self._inputs, self.axes, strict=True)]

    def _fits(self, feed: Feed, axes: Sequence[int | None]) -> bool:
        found = ((self._array_for(tensor, feed), tensor, axis) for tensor, axis in zip(self._inputs, axes, strict=True))
        return all(array is None or _fitted(array, tensor, axis) is not None for array, tensor, axis in found)

    def _array_for(self, tensor: Tensor, feed: Feed) -> NDArray[Any] | None:
        if UNNAMED not in feed:
            return feed.get(tensor.name)
        names = [each.name for each in self._inputs]
        if len(wanted := [name for name in names if name not in self._defaults] or names[:1]) > 1:
            message = f"`input` makes one tensor a sample, but the model has {len(names)} inputs"
            raise InputError(f"{message}; give the others in `input_values`")
        return feed[UNNAMED] if tensor.name in wanted else None

    def _stack(self, feeds: list[tuple[str, Feed]], tensor: Tensor, axis: int | None) -> NDArray[Any]:
        if tensor.name in self._defaults and all(self._array_for(tensor, feed) is None for _, feed in feeds):
            return as_input(self._defaults[tensor.name], tensor)
        parts = [self._part(sample, feed, tensor, axis) for sample, feed in feeds]
        if axis is None and not all(np.array_equal(part, parts[0]) for part in parts[1:]):
            raise InputError(f"samples differ in {tensor.name!r}, which has no batch axis; use a batch of 1")
        if len({part.shape for part in parts}) > 1:
            raise InputError("samples of different sizes cannot share a batch; use a batch of 1, or give them one size")
        batch = parts[0] if axis is None else np.concatenate(parts, axis)
        return as_input(batch, tensor, isinstance(feeds[0][1], Pixels))

    def _part(self, sample: str, feed: Feed, tensor: Tensor, axis: int | None) -> NDArray[Any]:
        if (array := self._array_for(tensor, feed)) is None:
            message = f"the model takes {tensor.name!r}, but `input` makes {', '.join(feed)} of {sample}"
            raise InputError(f"{message}; `input_values` can give it")
        check_kind(array, tensor)
        if (part := _fitted(array, tensor, axis)) is not None:
            return part
        others = (each for each in range(len(tensor.shape)) if each != axis)
        if any(_fitted(array, tensor._replace(batch_axis=each), each) is not None for each in others):
            advice = "`batch_axis`"
        else:
            advice = "`resize`, `crop`, `color` and `layout`" if UNNAMED in feed else "`length` and `shapes`"
        wanted = [size for index, size in enumerate(tensor.shape) if index != axis]
        shapes = f"into {list(array.shape)}, but the model takes {wanted} a sample in {tensor.name!r}"
        raise InputError(f"`input` turns {sample} {shapes}; check {advice}")


def _fitted(array: NDArray[Any], tensor: Tensor, axis: int | None) -> NDArray[Any] | None:
    """Return it at the input's shape, with a size of 1 at `axis`, or None if it has another shape."""
    wanted = [1 if index == axis else size for index, size in enumerate(tensor.shape)]
    if list(array.squeeze().shape) == [size for size in wanted if size != 1]:
        return array.reshape(wanted)
    if array.size == 1 and set(wanted) <= {1, OPEN}:  # one number, or one text
        return array.reshape([1] * len(wanted))
    if array.ndim == len(wanted) - 1:
        array = np.expand_dims(array, tensor.batch_axis or 0)
    fits = array.ndim == len(wanted) and all(a in (OPEN, b) for a, b in zip(wanted, array.shape, strict=True))
    return array if fits else None
