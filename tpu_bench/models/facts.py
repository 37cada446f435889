"""A model's facts at one shape: what later steps know of it, whatever its format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tpu_bench.errors import InputError, Location, suggestion
from tpu_bench.models import Request
from tpu_bench.models.session import example_inputs, tensors_in
from tpu_bench.models.shapes import Axes, Shapes, open_axes
from tpu_bench.runtimes.declared import Declared
from tpu_bench.system.size_names import PAST


def facts_of(inputs: Sequence[Declared], shapes: Shapes, axes: Axes, request: Request) -> dict[str, Any]:
    facts = {
        "inputs": [(each.name, list(shape), each.dtype) for each, shape in zip(inputs, shapes, strict=True)],
        "batch_axes": axes,
        "open_axes": list(map(open_axes, inputs, shapes)),
        "gops": None,
        "table_sizes": {each.name: each.rows for each in inputs if each.rows},
        "quantised": {x.name: (x.scale, x.zero_point) for x in inputs if (x.scale, x.zero_point) != (1, 0)},
        "has_a_past": bool(request.sizes.get(PAST)),
        "values": request.values,
    }
    _check_values(facts, Location(*request.values_at))
    return facts


def check_precision(found: str, request: Request) -> None:
    """Otherwise a row would name a precision that its model does not have."""
    if found != request.precision:
        message = f"the model is {found}, and not {request.precision}; give it as `model: {{{found}: ...}}`"
        raise InputError(message, Location(*request.model_at))


def _check_values(facts: dict[str, Any], where: Location) -> None:
    tensors = {tensor.name: tensor for tensor in tensors_in(facts)}
    for name, given in facts["values"].items():
        if name not in tensors:
            hint = suggestion(name, tensors) or f"; it takes {', '.join(tensors)}"
            raise InputError(f"`input_values`: the model has no input {name!r}{hint}", where)
        try:
            (array,) = example_inputs([tensors[name]])
            ends = [*given.values()] if isinstance(given, dict) else array.flat
            if (rows := facts["table_sizes"].get(name)) and not all(-rows <= index < rows for index in ends):
                raise InputError(f"it points past the model's {rows:,} entries")
        except InputError as error:
            raise InputError(f"`input_values.{name}`: {error.message}", where) from error
