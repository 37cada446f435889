"""The `feed` step: makes the batch of a case's own samples on which its builds are tried and timed."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tpu_bench.data import PREPROCESSORS, FeedArgs
from tpu_bench.data.casting import as_input, gives_pixels
from tpu_bench.data.database import UNNAMED
from tpu_bench.data.prepare import report_outside_files
from tpu_bench.errors import InputError, Location, counted
from tpu_bench.models import batch_in
from tpu_bench.models.feed import save_samples
from tpu_bench.models.session import Tensor, inputs_in
from tpu_bench.system.files import read_json

CANDIDATES = 15
_LENGTH = re.compile(r"len(s|gths?)?($|[^a-z])|frames", re.IGNORECASE)


class _Fitted(NamedTuple):
    name: str
    parts: dict[int, NDArray[Any]]  # by the input's place, at its shape, or at that for a batch of 1
    is_resized: bool
    in_doubt: Sequence[str] = ()  # inputs that may hold the old length of an axis that was made longer


def write_feed(args: FeedArgs) -> None:
    """A timing needs no data set, so samples that cannot be used are a note on its rows."""
    try:
        arrays, about = _batch(args)
    except InputError as error:
        arrays, about = {}, str(error)
    print(f"samples: {about}" if arrays else f"no samples: {about}")
    save_samples(args.destination, arrays, about)


def _batch(args: FeedArgs) -> tuple[dict[int, NDArray[Any]], str]:
    graph, inputs = read_json(args.facts), inputs_in(args.facts)
    preprocessor, size = PREPROCESSORS.get(args.options["preprocess"]), batch_in(graph) or 1
    dataset = preprocessor.open_dataset(args.location, args.options)
    # This choice is spread over the set, and seldom changes when the set grows.
    entries = sorted(dataset.entries, key=lambda entry: zlib.crc32(entry.name.encode(errors="replace")))
    samples: list[_Fitted] = []
    errors: list[InputError] = []
    for entry in entries:
        if len(samples) + len(errors) >= max(CANDIDATES, size):
            break
        report_outside_files(dataset, [entry])
        try:
            tensors = preprocessor.convert(dataset.read(entry.name), args.options)
            feed = {UNNAMED: tensors} if isinstance(tensors, np.ndarray) else tensors[0]
            samples.append(sample := _fit(entry.name, feed, inputs, graph, gives_pixels(args.options)))
            size = 1 if all(part.shape == inputs[place].shape for place, part in sample.parts.items()) else size
        except InputError as error:
            errors.append(InputError(error.message, error.where or Location(str(dataset.origin / entry.name))))
    if not samples:
        raise errors[0] if errors else InputError("it holds no sample", Location(str(dataset.origin)))

    chosen = _typical(samples, size)
    arrays = {
        place: _stacked([each.parts.get(place, first) for each in chosen], inputs[place])
        for place, first in chosen[0].parts.items()
    }
    about = f"{chosen[0].name}{f' and {len(chosen) - 1} more' if chosen[1:] else ''} of {args.dataset}"
    about += ", cut or repeated to fit `shapes`" if any(each.is_resized for each in chosen) else ""
    doubts = dict.fromkeys(name for each in chosen for name in each.in_doubt)
    return arrays, about + (f", but for {', '.join(doubts)}, which may set the work" if doubts else "")


def _stacked(parts: Sequence[NDArray[Any]], tensor: Tensor) -> NDArray[Any]:
    """Too few samples are repeated."""
    if (axis := tensor.batch_axis) is None:
        return parts[0]
    return np.concatenate(parts, axis).take(range(tensor.shape[axis]), axis, mode="wrap")


def _typical(samples: list[_Fitted], size: int) -> list[_Fitted]:
    """Return those of the median work, as far as lengths, masks and padding show it."""

    def work(sample: _Fitted) -> int:
        whole = (part for part in sample.parts.values() if part.dtype.kind in "iub")
        return sum(int(part.item()) if part.size == 1 else int(np.count_nonzero(part)) for part in whole)

    ranked = sorted([each for each in samples if not each.is_resized] or samples, key=work)
    return ranked[max(0, len(ranked) - size + 1) // 2 :][:size]


def _fit(
    name: str, feed: Mapping[str, NDArray[Any]], inputs: Sequence[Tensor], graph: Mapping[str, Any], are_pixels: bool
) -> _Fitted:
    wanted = {place: tensor for place, tensor in enumerate(inputs) if tensor.given is None}
    if UNNAMED in feed and len(wanted) > 1:
        message = f"it is one tensor, but the model takes {counted(len(wanted), 'input')}"
        raise InputError(f"{message}; give the others in `input_values`")
    parts, resized = {}, {}
    for place, tensor in wanted.items():
        if (array := feed.get(tensor.name, feed.get(UNNAMED))) is not None:
            array, shape = _aligned(as_input(array, tensor, are_pixels), tensor, graph["open_axes"][place])
            for axis, (old, new) in enumerate(zip(array.shape, shape, strict=True)):
                if old != new:
                    array, resized[old] = array.take(np.arange(new), axis, mode="wrap"), new
            parts[place] = array
    if wanted and not parts:
        raise InputError(f"it has {', '.join(feed)}, but the model takes {', '.join(x.name for x in wanted.values())}")
    in_doubt = []
    for place, part in parts.items():
        tensor, rows = inputs[place], graph["table_sizes"].get(inputs[place].name)
        if part.dtype.kind in "iu" and part.size in (1, batch_in(graph)) and part.squeeze().ndim < 2 and not rows:
            is_a_length = bool(_LENGTH.search(tensor.name))
            values = [_length_after(value, resized, is_a_length) for value in part.ravel().tolist()]
            parts[place] = np.array(values).astype(part.dtype).reshape(part.shape)
            is_as_it_was = np.array_equal(parts[place], part) and any(new > old for old, new in resized.items())
            in_doubt += [tensor.name] * is_as_it_was
        if rows and part.size and not -rows <= part.min() <= part.max() < rows:
            raise InputError(f"its {inputs[place].name} point past the model's {rows:,} entries")
    return _Fitted(name, parts, bool(resized), in_doubt)


def _length_after(value: int, resized: Mapping[int, int], is_a_length: bool) -> int:
    """A sample's lone whole number that may be the length of an axis follows it. A padded one keeps its share."""
    for old, new in sorted(resized.items()):
        if value == old or new < value < old:
            return new
        if is_a_length and 0 < value < old < new:
            return value * new // old
    return value


def _aligned(array: NDArray[Any], tensor: Tensor, open_axes: Sequence[int]) -> tuple[NDArray[Any], tuple[int, ...]]:
    """Return it with the input's axes, and the shape that it needs. They differ only where the model is open."""
    axis = tensor.batch_axis
    single = tuple(1 if each == axis else size for each, size in enumerate(tensor.shape))
    for shape in (single, tensor.shape):
        if array.squeeze().shape == tuple(size for size in shape if size != 1):
            return array.reshape(shape), shape
    full = np.expand_dims(array, axis) if axis is not None and array.ndim == len(single) - 1 else array
    if full.ndim == len(single):
        shape = single if axis is None or full.shape[axis] == 1 else tensor.shape
        if all(size == shape[each] or (size and each in open_axes) for each, size in enumerate(full.shape)):
            return full, shape
    raise InputError(f"it is {list(array.shape)}, but the input {tensor.name!r} is {list(tensor.shape)}")
