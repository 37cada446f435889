"""Runs a model on batches, and splits its outputs by sample."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpu_bench.backends.batches import Batcher, Outputs, default_feed
from tpu_bench.backends.conversions import as_arrays
from tpu_bench.data.casting import is_text
from tpu_bench.data.database import Sample
from tpu_bench.errors import InputError
from tpu_bench.models.session import OPEN, Arrays, Session, Tensor


def _as_stated(tensor: Tensor, stated: Tensor) -> Tensor:
    """A runtime may leave the batch size open, which the case has fixed."""
    shape = list(tensor.shape)
    if (axis := stated.batch_axis) is not None and shape[axis : axis + 1] == [OPEN]:
        shape[axis] = stated.shape[axis]
    return tensor._replace(name=stated.name, shape=tuple(shape), batch_axis=axis)


class BatchRunner:
    """Runs a model on samples like the first, and gives each its own outputs."""

    def __init__(self, session: Session, first: Sample, case_inputs: Sequence[Tensor]) -> None:
        """A runtime knows its inputs' types and which sizes are open, but not the batch axes or `input_values`."""
        pairs = zip(session.inputs, case_inputs, strict=True)
        inputs = [_as_stated(tensor, stated) for tensor, stated in pairs]
        self._session, self.batcher = session, Batcher(first, inputs, default_feed(case_inputs))
        self.size = self.batcher.size
        self._probed_axes: dict[tuple[str, tuple[int, ...]], int] = {}

    def infer(self, samples: Sequence[Sample]) -> list[list[Outputs]]:
        """Return, for each sample, the outputs of each of its feeds."""
        results = (each for arrays in self.batcher.batches(samples) for each in self._infer_batch(arrays))
        return [list(islice(results, len(sample.feeds))) for sample in samples]

    def _outputs(self, arrays: Arrays) -> Outputs:
        values = zip(self._session.outputs, self._session.infer(arrays), strict=True)
        return {name: array for each in values for name, array in as_arrays(*each, self.size).items()}

    def _infer_batch(self, arrays: Arrays) -> list[Outputs]:
        results: list[Outputs] = [{} for _ in range(self.size)]
        for name, array in self._outputs(arrays).items():
            axis = self._batch_axis(name, array, arrays)
            for index, outputs in enumerate(results):
                # Copied, since a probe runs the model again, and a runtime may reuse its buffers.
                outputs[name] = np.array(array if axis is None else np.moveaxis(array, axis, 0)[index])
        return results

    def _batch_axis(self, name: str, output: NDArray[Any], arrays: Arrays) -> int | None:
        size, usual = self.size, next(filter(None, self.batcher.axes), 0)
        axes = sorted((axis for axis, each in enumerate(output.shape) if each == size), key=lambda axis: axis != usual)
        if size == 1:
            return next((axis for axis in axes if axis in (usual, 0)), None)
        if not axes and output.size:
            raise InputError(f"the output {name!r} has the shape {output.shape}, not a batch of {size}; use one of 1")
        if len(axes) > 1 and (name, output.shape) not in self._probed_axes:
            self._probed_axes[name, output.shape] = self._probe(name, axes, arrays)
        return self._probed_axes.get((name, output.shape), next(iter(axes), None))

    def _probe(self, name: str, axes: Sequence[int], arrays: Arrays) -> int:
        """Of several axes as long as the batch, return the one along which the output moves when the samples do."""
        moved = [x if axis is None else np.roll(x, 1, axis) for x, axis in zip(arrays, self.batcher.axes, strict=True)]
        after, before = (self._outputs(x)[name].copy() for x in (moved, arrays))
        if before.shape != after.shape:
            return axes[0]
        if is_text(before):
            return min(axes, key=lambda axis: np.sum(np.roll(before, 1, axis) != after))
        errors = [np.nan_to_num(np.abs(np.roll(before, 1, axis).astype(float) - after)).sum() for axis in axes]
        return next((axis for axis, error in zip(axes, errors, strict=True) if error <= 10 * min(errors)), axes[0])
