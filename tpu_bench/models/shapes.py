"""Settles the shape of each input, from what the model declares and what the case asks for."""

from __future__ import annotations

import json
from collections.abc import Sequence

from tpu_bench.errors import InputError, counted, suggestion
from tpu_bench.models import Request
from tpu_bench.models.batch_axis import batch_axes
from tpu_bench.runtimes.declared import Declared
from tpu_bench.system.size_names import BATCH, Sizes, names_in, plain_name, size_of

Shapes = Sequence[Sequence[int]]
Axes = Sequence[int | None]


def named_batch_axes(inputs: Sequence[Declared]) -> list[int | None]:
    names = ([isinstance(size, str) and plain_name(size) for size in each.sizes or ()] for each in inputs)
    return [each.index(BATCH) if BATCH in each else None for each in names]


def settle(inputs: Sequence[Declared], stated: Axes, request: Request) -> tuple[Shapes, Axes]:
    """Return each input's shape and batch axis. `stated` has the batch axes that the model tells."""
    if request.sizes:
        shapes = _from_names(inputs, stated, request.sizes)
        return shapes, batch_axes(shapes, stated)
    if request.shapes is not None and len(request.shapes) != len(inputs):
        names = ", ".join(each.name for each in inputs)
        raise InputError(f"`shapes` gives {counted(len(request.shapes), 'input')}, but the model takes {names}")
    shapes = request.shapes or list(map(default_shape, inputs, stated))
    firsts = {shape[0] for shape in shapes if shape[1:]} or {shape[0] for shape in shapes if shape}
    if not request.shapes and firsts == {0}:  # an open batch size, as some exporters write it
        shapes = [[1, *shape[1:]] if list(shape[:1]) == [0] else shape for shape in shapes]
    if request.sweeps_batches and not request.batch_axes and any(stated):
        message = "`batch_sizes` would replace the first size, which is not this model's batch"
        raise InputError(f"{message}; add `batch_axis: {json.dumps(batch_axes(shapes, stated))}`")
    for each, shape in zip(inputs, shapes, strict=True):
        # Some exporters write an open size as 0.
        pairs = zip(each.sizes or (), shape, strict=False)
        fits = len(each.sizes or ()) == len(shape) and all(_is_open(old) or old in (0, new) for old, new in pairs)
        if not fits and each.sizes is not None:
            raise InputError(f"`shapes` asks for {list(shape)}, but the input {each.name!r} is {_shape_text(each)}")
    return shapes, request.batch_axes or batch_axes(shapes, stated)


def default_shape(declared: Declared, batch_axis: int | None) -> Sequence[int]:
    """An open batch size becomes 1. Any other open size changes the work too much to guess."""
    if declared.example is not None:
        return declared.example
    if declared.sizes is None or any(
        axis != (batch_axis or 0) for axis in open_axes(declared, ()) if declared.sizes[axis] != 0
    ):
        raise InputError(f"the input {declared.name!r} has the open shape {_shape_text(declared)}; give `shapes`")
    return [size if isinstance(size, int) else 1 for size in declared.sizes]


def open_axes(declared: Declared, shape: Sequence[int]) -> list[int]:
    sizes = [None] * len(shape) if declared.sizes is None else declared.sizes
    return [axis for axis, size in enumerate(sizes) if _is_open(size) or size == 0]


def size_names(inputs: Sequence[Declared], stated: Axes) -> list[str] | None:
    """Return the names that settle every shape, or None if some open size has none."""
    written = [size for shape in _written(inputs, stated) for size in shape]
    if None in written:
        return None
    return list(dict.fromkeys(name for size in written if isinstance(size, str) for name in names_in(size)))


def _written(inputs: Sequence[Declared], stated: Axes) -> list[list[int | str | None]]:
    pairs = list(zip(inputs, stated, strict=True))
    batches = [each.example[axis or 0] for each, axis in sorted(pairs, key=lambda x: x[1] is None) if each.example]
    return [_named(each, axis, batches[:1]) for each, axis in pairs]


def _named(declared: Declared, batch_axis: int | None, examples_batch: Sequence[int]) -> list[int | str | None]:
    """Return its sizes, with the example's for those that have no name. The batch axis may have any name, or none."""
    if declared.sizes is None:
        return [None]
    sizes = list(declared.sizes)
    may_start_with_it = sizes[:1] == [None] and (not declared.example or declared.example[0] in examples_batch)
    if may_start_with_it if batch_axis is None else _is_open(sizes[batch_axis]):
        sizes[batch_axis or 0] = BATCH
    return [declared.example[axis] if size is None and declared.example else size for axis, size in enumerate(sizes)]


def _from_names(inputs: Sequence[Declared], stated: Axes, sizes: Sizes) -> Shapes:
    written = _written(inputs, stated)
    if (names := size_names(inputs, stated)) is None:
        each = next(each for each, shape in zip(inputs, written, strict=True) if None in shape)
        raise InputError(f"an open size of {each.name!r} has no name in {_shape_text(each)}; give `shapes` as lists")
    known = f"; it has {', '.join(names) or 'none'}"
    for name in (name for name in sizes if name not in names and (name, sizes[name]) != (BATCH, 1)):
        raise InputError(f"`shapes`: the model has no size named {name!r}{suggestion(name, names) or known}")
    if missing := [name for name in names if name not in sizes]:
        raise InputError(f"`shapes` does not give the model's {', '.join(missing)}")
    shapes = [[size_of(str(size), sizes) for size in shape] for shape in written]
    if BATCH not in names and (fixed := _fixed_batch(written, stated)) > 1:
        raise InputError(f"the model's batch size is fixed at {fixed}; give `shapes` as lists")
    return shapes


def _fixed_batch(written: Sequence[Sequence[int | str | None]], stated: Axes) -> int:
    firsts = {shape[axis or 0] for shape, axis in zip(written, stated, strict=True) if shape[1:]}
    return first if len(firsts) == 1 and isinstance(first := firsts.pop(), int) else 1


def _is_open(size: int | str | None) -> bool:
    return not isinstance(size, int)


def _shape_text(declared: Declared) -> str:
    return f"[{', '.join('?' if _is_open(size) else str(size) for size in declared.sizes or ())}]"
