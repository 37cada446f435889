"""Opens a Session, and says what it is given and how it ran. Only steps import this."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpu_bench.errors import BenchError
from tpu_bench.models import TOOLCHAIN_VARIABLE
from tpu_bench.models.input_values import given_array
from tpu_bench.models.runtime_process import RemoteSession, RuntimeProcess, toolchains_interpreter
from tpu_bench.results.record import Metric as Metric
from tpu_bench.results.record import Record
from tpu_bench.runtimes.session import OPEN as OPEN
from tpu_bench.runtimes.session import Arrays as Arrays
from tpu_bench.runtimes.session import Session as Session
from tpu_bench.runtimes.session import Tensor as Tensor
from tpu_bench.system import machine
from tpu_bench.system.files import read_json


def open_session(description: Mapping[str, Any]) -> Session:
    if TOOLCHAIN_VARIABLE in os.environ:
        return RemoteSession(RuntimeProcess(toolchains_interpreter()), description)
    arguments = dict(description)
    is_as_given = arguments.pop("is_as_given", False)
    session: Session = pkgutil.resolve_name(arguments.pop("open"))(**arguments)
    session.is_as_given = is_as_given
    session.verify()
    return session


def ran_as(session: Session, prec: str) -> str:
    """Return the precisions that ran. A lower one may leave some layers in FP32, but not all of them."""
    ran = session.precisions()
    text = " + ".join(f"{count} {each}" if len(ran) > 1 else each for each, count in ran.most_common())
    is_missing = prec not in ran and not session.is_as_given
    if ran and (is_missing or (prec == "FP32" and not ran.keys().isdisjoint({"FP16", "BF16", "INT8"}))):
        raise BenchError(f"{prec} was asked for, but the runtime ran the model in {text}")
    return text


def with_provenance(record: Record, session: Session) -> Record:
    """Return the record with what measured it, and how."""
    tools = {name: str(each) for name, each in session.tools.items()}
    if session.is_as_given and (ran := session.precisions()) and record.prec not in ran:
        record = record.noting(f"its weights are {record.prec}, but the runtime computes in {' and '.join(ran)}")
    record = replace(record.noting(*session.notes), toolchain={"commit": session.commit} if session.commit else {})
    return replace(record, ran_as=ran_as(session, record.prec), machine=machine.describe(session.board), tools=tools)


def inputs_in(facts: str | Path) -> list[Tensor]:
    """Return a portable case's inputs at the sizes of its `shapes`, also where an axis is dynamic."""
    return tensors_in(read_json(facts))


def tensors_in(graph: Mapping[str, Any]) -> list[Tensor]:
    scales = graph.get("quantised", {})
    values = {name: 0 for name, rows in graph["table_sizes"].items() if rows == 1} | graph["values"]  # no other fits
    return [
        Tensor(name, tuple(shape), dtype, *scales.get(name, ()))._replace(batch_axis=axis, given=values.get(name))
        for (name, shape, dtype), axis in zip(graph["inputs"], graph["batch_axes"], strict=True)
    ]


def example_inputs(inputs: Sequence[Tensor], seed: int = 0) -> list[NDArray[Any]]:
    """Return the case's values, else seeded noise. Integers are often indexes or masks, for which 1 is the safest."""
    random = np.random.default_rng(seed)

    def made_up(tensor: Tensor) -> NDArray[Any]:
        if tensor.given is not None:
            return given_array(tensor.given, tensor.shape, tensor.dtype, random)
        if np.issubdtype(tensor.dtype, np.floating):
            return np.asarray(random.standard_normal(tensor.shape), tensor.dtype)
        if tensor.is_quantised:
            limits = np.iinfo(tensor.dtype)
            return np.asarray(random.integers(limits.min, limits.max, tensor.shape, endpoint=True), tensor.dtype)
        return np.full(tensor.shape, "text" if tensor.dtype == "object" else 1, tensor.dtype)

    return list(map(made_up, inputs))
