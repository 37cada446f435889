"""Chooses the samples that a case is scored on, and runs a model over them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tpu_bench.backends.batches import in_batches
from tpu_bench.data.database import UNNAMED, Database, Sample
from tpu_bench.data.datasets import evenly_spaced
from tpu_bench.errors import InputError, Location, counted, locating
from tpu_bench.harness import Answer, ScoredData
from tpu_bench.harness.batch_runner import BatchRunner
from tpu_bench.models.session import Session, Tensor, example_inputs, inputs_in
from tpu_bench.system.files import read_json

T = TypeVar("T")
NOISE_BATCHES = 8


class Chosen(NamedTuple):
    samples: Iterator[Sample]
    digests: list[str]  # they tell the samples apart
    dataset: Mapping[str, Any]
    notes: list[str]


def choose_samples(data: ScoredData) -> Chosen:
    facts = data.model.facts
    if not data.database:
        seeds = range(min(NOISE_BATCHES, data.limit or NOISE_BATCHES))
        noise = (_noise(facts, data.noise_like or facts, seed) for seed in seeds)
        ones = [
            x.name
            for x in inputs_in(facts)
            if x.given is None and "float" not in x.dtype and all(x.shape) and not x.is_quantised
        ]
        fed = "on seeded noise" + f", and one made-up value throughout {', '.join(ones)}" * bool(ones)
        return Chosen(noise, list(map(str, seeds)), {"origin": ""}, [f"{fed}; `input` gives real data"])
    database, calibration = Database(data.database), data.model.calibration
    indexes, notes = _indexes(database, Database(calibration) if calibration else None, data.smoke, data.limit)
    digests, info = list(map(database.digests().__getitem__, indexes)), database.info
    samples = _check_token_ids(database.samples(indexes), read_json(facts).get("table_sizes", {}), info["origin"])
    return Chosen(samples, digests, info, [*notes, *info.get("notes", ())])


def _noise(facts: Path, like: Path, seed: int) -> Sample:
    """A whole batch of noise counts as one sample."""
    inputs, arrays = inputs_in(facts), example_inputs(inputs_in(like), seed)
    if [tensor.shape for tensor in inputs] != [array.shape for array in arrays]:
        raise InputError("this model and the FP32 one take different inputs, so their outputs cannot be compared")
    if {tensor.name for tensor in inputs} == set(names := [tensor.name for tensor in inputs_in(like)]):
        return Sample(f"noise {seed}", [dict(zip(names, arrays, strict=True))], None)
    feed = {tensor.name: array for tensor, array in zip(inputs, arrays, strict=True)}
    return Sample(f"noise {seed}", [feed], None)


def _indexes(
    data: Database, calibration: Database | None, smoke: bool, limit: int | None
) -> tuple[Sequence[int], list[str]]:
    """Leave out the samples that INT8 was calibrated on, for every precision alike, so that the rows compare."""
    digests = data.digests()
    seen = set(calibration.digests()) if calibration else set()
    indexes = [index for index, digest in enumerate(digests) if smoke or digest not in seen]
    notes = []
    if smoke:
        notes.append(f"smoke test: {counted(len(digests), 'sample')}, too few for a tight gate")
        if not seen.isdisjoint(digests):
            notes.append("INT8 is calibrated on samples of this same set")
    elif not indexes:
        message = "every sample was used for calibration, so none is left to score; give `calibration` other ones"
        raise InputError(message, Location(data.info["origin"]))
    elif len(indexes) < len(digests):
        notes.append(f"{counted(len(digests) - len(indexes), 'calibration sample')} left out")
    indexes, limit_note = within_limit(indexes, limit)
    return indexes, [*notes, limit_note]


def within_limit(samples: list[T], limit: int | None) -> tuple[list[T], str]:
    """Return at most `limit` samples, spread over the set, and the row's note if that left any out."""
    if not limit or limit >= len(samples):
        return samples, ""
    chosen = [samples[index] for index in evenly_spaced(len(samples), limit)]
    return chosen, f"limited to {limit} of {len(samples)} samples"


def _check_token_ids(samples: Iterable[Sample], sizes: Mapping[str, int], origin: str) -> Iterator[Sample]:
    """ONNX Runtime refuses an index past the end of a table. OpenVINO reads zeros there, and IREE whatever follows."""
    for sample in samples:
        for name, size in sizes.items():
            arrays = (array for feed in sample.feeds for key, array in feed.items() if key in (name, UNNAMED))
            if any(array.size and not -size <= array.min() <= array.max() < size for array in arrays):
                message = f"its {name} point past the model's {size:,} entries; is the tokenizer this model's?"
                raise InputError(message, Location(str(Path(origin, sample.name))))
        yield sample


def answers_to(
    samples: Iterable[Sample], origin: str | Path, model: Session, inputs: Sequence[Tensor]
) -> Iterator[Answer]:
    if not (first := next(remaining := iter(samples), None)):
        return
    with locating_errors(origin, first):
        runner = BatchRunner(model, first, inputs)
    for batch in in_batches(chain([first], remaining), runner.size):
        with locating_errors(origin, batch[0]):
            outputs = runner.infer(batch)
        yield from map(Answer, batch, outputs)


def locating_errors(origin: str | Path, sample: Sample) -> AbstractContextManager[None]:
    return locating(Location(str(Path(origin, sample.name))))
