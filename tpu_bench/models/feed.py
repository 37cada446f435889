"""What a model is fed when it is tried and timed: the case's values, else its samples, else made-up data."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tpu_bench.errors import BenchError
from tpu_bench.models import FEED_FILE
from tpu_bench.models.session import Arrays, Session, example_inputs, inputs_in, ran_as
from tpu_bench.system.files import atomic_write, read_json
from tpu_bench.system.redaction import shorten


class Feed(NamedTuple):
    arrays: Arrays = ()
    text: str = ""  # a Record's `fed`
    notes: Sequence[str] = ()  # what may keep it from being the real work
    is_real: bool = False  # then the model has no excuse for NaN


def save_samples(file: Path, arrays: Mapping[int, NDArray[Any]], about: str) -> None:
    """`arrays` are by the inputs' places. `about` names the samples, or says why there are none."""
    named: dict[str, Any] = {str(place): x.astype(str) if x.dtype == object else x for place, x in arrays.items()}
    with atomic_write(file) as partial, partial.open("wb") as opened:
        np.savez(opened, about=about, **named)


def _load_samples(facts: Path) -> tuple[dict[int, NDArray[Any]], str]:
    graph = read_json(facts)
    if not graph.get("has_samples"):
        return {}, graph.get("why_no_samples", "")
    with np.load(facts.with_name(FEED_FILE)) as file:
        return {int(key): file[key] for key in file if key != "about"}, str(file["about"])


def load_feed(facts: str | Path) -> Feed:
    inputs, (samples, about) = inputs_in(facts), _load_samples(Path(facts))
    arrays = example_inputs(inputs)
    digest = hashlib.sha256(json.dumps([tensor.given for tensor in inputs]).encode())
    for place, array in samples.items():
        arrays[place] = array.astype(inputs[place].dtype, copy=False)
        digest.update(array.tobytes())

    given = [f"{tensor.name} {_given_text(tensor.given)}" for tensor in inputs if tensor.given is not None]
    rest = [(x, arrays[n]) for n, x in enumerate(inputs) if n not in samples and x.given is None and arrays[n].size]
    noise = [tensor.name for tensor, array in rest if array.dtype.kind == "f" or tensor.is_quantised]
    made_up = ", ".join(f"{x.name} = {json.dumps(array.item(0))}" for x, array in rest if x.name not in noise)
    parts = {"samples": about if samples else "", "given": ", ".join(given), "noise": ", ".join(noise)}
    text = "; ".join(f"{kind}: {what}" for kind, what in (parts | {"made up": made_up}).items() if what)
    notes = [f"not fed its samples: {about}"] if about and not samples else []
    notes += [f"fed made-up {made_up}, which may set the work; give `input` or `input_values`"] if made_up else []
    text = f"{text or 'nothing'} #{digest.hexdigest()[:8]}" if samples or given else text or "nothing"
    return Feed(arrays, text, notes, is_real=bool(samples) or not rest)


def _given_text(given: Any) -> str:
    if isinstance(given, dict):
        return f"from {given['min']} to {given['max']}"
    whole = json.dumps(given, ensure_ascii=False)
    return f"= {shorten(whole, 40)}{'...' if len(whole) > 40 else ''}"


def prove_it_runs(session: Session, facts: str | Path, prec: str) -> None:
    feed = load_feed(facts)
    print(f"trying it on {feed.text}", flush=True)
    session.infer(feed.arrays)
    print(f"it runs, in {ran_as(session, prec) or prec}", *session.notes, sep="\n")


def check_outputs(session: Session, feed: Feed) -> list[str]:
    """Run the model once, and return the row's notes. Masks are made of minus infinity, so that is no fault."""
    notes = []
    for tensor, output in zip(session.outputs, session.infer(feed.arrays), strict=False):
        floats = list(_floats_in(output))
        if any(np.isnan(array).any() for array in floats):
            if feed.is_real:
                raise BenchError(f"the output {tensor.name!r} holds NaN (fed {feed.text})")
            notes.append(f"the output {tensor.name!r} holds NaN on made-up inputs")
        elif any(np.isposinf(array).any() for array in floats):
            notes.append(f"the output {tensor.name!r} holds infinity")
    return notes


def _floats_in(output: Any) -> Iterator[NDArray[Any]]:
    """An output may be a sequence or a map."""
    if isinstance(output, (list, tuple, dict)):
        for each in output.values() if isinstance(output, dict) else output:
            yield from _floats_in(each)
    elif (array := np.asarray(output)).dtype.kind == "f":
        yield array
