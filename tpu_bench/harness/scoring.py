"""The `precision` step: runs a variant over a database, and has a harness judge it."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from tpu_bench.backends.batches import batch_size, in_batches, infer_samples, real_outputs
from tpu_bench.data.database import UNNAMED, Database, Sample
from tpu_bench.data.datasets import evenly_spaced
from tpu_bench.engine.child import report_progress
from tpu_bench.errors import BenchError, InputError, Location, counted
from tpu_bench.harness import HARNESSES, Answer, ScoreArgs
from tpu_bench.models.session import Session, example_inputs, inputs_in, open_session, with_provenance
from tpu_bench.results.answers import ScoredSample, pack_answers
from tpu_bench.results.record import Metric, Record, save_records
from tpu_bench.system.files import data_digest, read_json, write_json

T = TypeVar("T")
NOISE_BATCHES = 8


def score_variant(args: ScoreArgs) -> None:
    record, facts, limit, model, original = args.blank, args.model.facts, args.limit, open_session(args.session), None
    if HARNESSES.get(args.harness["type"]).compares_outputs:
        session = "tpu_bench.backends.onnxruntime.session:Session"
        original = open_session({"open": session, "artifact": str(args.model.onnx)})
    if args.database:
        data, calibration = Database(args.database), args.model.calibration
        indexes, notes = _choose_samples(data, Database(calibration) if calibration else None, args.smoke, limit)
        digests = list(map(data.digests().__getitem__, indexes))
        record = replace(record, details={**record.details, "content": data_digest(sorted(digests))[:16]})
        samples = _check_token_ids(data.samples(indexes), read_json(facts).get("table_sizes", {}), data.info["origin"])
        answers, info = answers_to(samples, data.info["origin"], model, original), data.info
    else:
        assert original
        indexes, notes = range(min(NOISE_BATCHES, limit or NOISE_BATCHES)), ["on seeded noise; `input` gives real data"]
        digests = list(map(str, indexes))
        answers, info = (_answer_to_noise(seed, facts, model, original) for seed in indexes), {"origin": ""}
    record = score(record.noting(*notes), model, args.harness, answers, digests, info, args.predictions, args.reference)
    save_records(args.records, [record])


def answers_to(
    samples: Iterable[Sample], origin: str | Path, model: Session, original: Session | None = None
) -> Iterator[Answer]:
    for batch in in_batches(samples, batch_size(model.inputs)):
        with _locating_errors(origin, batch[0]):
            outputs = infer_samples(model, batch)
            references = infer_samples(original, batch) if original else [None] * len(batch)
        yield from map(Answer, batch, outputs, references)


def _check_token_ids(samples: Iterable[Sample], sizes: Mapping[str, int], origin: str) -> Iterator[Sample]:
    """ONNX Runtime refuses an index past the end of a table. OpenVINO reads zeros there, and IREE whatever follows."""
    for sample in samples:
        for name, size in sizes.items():
            arrays = (array for feed in sample.feeds for key, array in feed.items() if key in (name, UNNAMED))
            if any(array.size and not -size <= array.min() <= array.max() < size for array in arrays):
                message = f"its {name} point past the model's {size:,} entries; is the tokenizer this model's?"
                raise InputError(message, Location(str(Path(origin, sample.name))))
        yield sample


def _answer_to_noise(seed: int, facts: Path, model: Session, original: Session) -> Answer:
    arrays = example_inputs(inputs_in(facts), seed)
    return Answer(Sample(f"noise {seed}", [], None), [real_outputs(model, arrays)], [real_outputs(original, arrays)])


@contextmanager
def _locating_errors(origin: str | Path, sample: Sample) -> Iterator[None]:
    try:
        yield
    except BenchError as error:
        error.where = error.where or Location(str(Path(origin, sample.name)))
        raise


def score(
    record: Record,
    session: Session,
    harness: Mapping[str, Any],
    answers: Iterable[Answer],
    digests: Sequence[str],
    dataset: Mapping[str, Any],
    predictions: Path | None = None,
    reference: Path | None = None,
) -> Record:
    """`digests` tell the samples apart, in the order of `answers`."""
    judge, total = HARNESSES.get(harness["type"]), len(digests)
    names, labels, predicted = [], [], []
    report_progress(0, total, "samples")
    started = time.perf_counter()
    for answer in answers:
        with _locating_errors(dataset["origin"], answer.sample):
            predicted.append(judge.predict(answer, harness, dataset))
        names.append(answer.sample.name)
        labels.append(answer.sample.label)
        report_progress(len(names), total, "samples")
    rate = total / (time.perf_counter() - started)
    print(f"scored {total} samples, {rate:.2f} a second")

    if predictions:
        write_json(predictions, {"names": names, "labels": labels, "predictions": predicted})
    theirs = read_json(reference) if reference else None
    metrics = judge.score(predicted, labels, theirs["predictions"] if theirs and theirs["names"] == names else None)
    verdicts = zip(names, map(judge.is_right, predicted, labels), strict=True)
    hits = {name: right for name, right in verdicts if right is not None}
    kept = pack_answers(map(ScoredSample, digests, labels, predicted))
    metrics = {**metrics, "samples": Metric(total)}
    return replace(with_provenance(record, session), metrics=metrics, hits=hits, answers=kept)


def _choose_samples(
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
