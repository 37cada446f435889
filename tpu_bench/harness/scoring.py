"""The `precision` step: runs a variant over a database, and has a harness judge it."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from tpu_bench import machine
from tpu_bench.backends.session import Session, in_batches, infer_samples, open_session
from tpu_bench.data.database import Database, Sample
from tpu_bench.data.datasets import evenly_spaced
from tpu_bench.engine.child import report_progress
from tpu_bench.errors import BenchError, InputError, Location, counted
from tpu_bench.files import read_json, write_json
from tpu_bench.harness import HARNESSES
from tpu_bench.results.record import Metric, Record, save_records

T = TypeVar("T")


def score_database(
    blank: Mapping[str, Any],
    session: Mapping[str, Any],
    harness: Mapping[str, Any],
    database: str,
    calibration: str | None,
    smoke: bool,
    limit: int | None,
    predictions: str,
    reference: str | None,
    records: str,
) -> None:
    """`reference` is the FP32 variant's `predictions` file, which may be this very one."""
    data = Database(database)
    indexes, notes = _choose_samples(data, Database(calibration) if calibration else None, smoke, limit)
    record = score(
        Record.from_json(blank).noting(*notes),
        open_session(session),
        harness,
        data.samples(indexes),
        len(indexes),
        data.info,
        predictions,
        reference,
    )
    save_records(records, [record])


def score(
    record: Record,
    session: Session,
    harness: Mapping[str, Any],
    samples: Iterable[Sample],
    total: int,
    dataset: Mapping[str, Any],
    predictions: str | None = None,
    reference: str | None = None,
) -> Record:
    judge = HARNESSES.get(harness["type"])
    names, labels, predicted = [], [], []
    report_progress(0, total, "samples")
    started = time.perf_counter()
    for batch in in_batches(samples, session.inputs[0].shape[0]):
        try:
            for sample, outputs in zip(culprit := batch, infer_samples(session, batch), strict=True):
                culprit = [sample]
                predicted.append(judge.predict(outputs, sample.label, harness, dataset))
                names.append(sample.name)
                labels.append(sample.label)
        except BenchError as error:
            error.where = error.where or Location(str(Path(dataset["origin"], culprit[0].name)))
            raise
        report_progress(len(names), total, "samples")
    rate = total / (time.perf_counter() - started)
    print(f"scored {total} samples, {rate:.2f} a second")

    if predictions:
        write_json(predictions, {"names": names, "labels": labels, "predictions": predicted})
    theirs = read_json(reference) if reference else None
    metrics = judge.score(predicted, labels, theirs["predictions"] if theirs and theirs["names"] == names else None)
    return replace(
        record, metrics={**metrics, "samples": Metric(total)}, machine=machine.describe(), tools=session.tools
    )


def _choose_samples(
    data: Database, calibration: Database | None, smoke: bool, limit: int | None
) -> tuple[Sequence[int], list[str]]:
    """Leave out the images that INT8 was calibrated on, for every precision alike, so that the rows compare."""
    digests = data.digests()
    seen = set(calibration.digests()) if calibration else set()
    indexes = [index for index, digest in enumerate(digests) if smoke or digest not in seen]
    notes = []
    if smoke:
        notes.append(f"smoke test: {counted(len(digests), 'image')}, too few for a tight gate")
        if not seen.isdisjoint(digests):
            notes.append("INT8 is calibrated on these same images")
    elif not indexes:
        message = "every image was used for calibration, so none is left to score; give `calibration` other images"
        raise InputError(message, Location(data.info["origin"]))
    elif len(indexes) < len(digests):
        notes.append(f"{counted(len(digests) - len(indexes), 'calibration image')} left out")
    indexes, limit_note = within_limit(indexes, limit)
    return indexes, [*notes, limit_note]


def within_limit(samples: list[T], limit: int | None) -> tuple[list[T], str]:
    """Return at most `limit` samples, spread over the set, and the row's note if that left any out."""
    if not limit or limit >= len(samples):
        return samples, ""
    return [
        samples[index] for index in evenly_spaced(len(samples), limit)
    ], f"limited to {limit} of {len(samples)} samples"
