"""The `precision` step: runs a variant over a database, and has a harness judge it."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tpu_bench.engine.child import report_progress
from tpu_bench.harness import HARNESSES, Answer, ScoreArgs, file_tool
from tpu_bench.harness.declarations import as_declared
from tpu_bench.harness.references import with_references
from tpu_bench.harness.samples import answers_to, choose_samples, locating_errors
from tpu_bench.models.session import Session, inputs_in, open_session, with_provenance
from tpu_bench.results.answers import ScoredSample, pack_answers
from tpu_bench.results.record import Metric, Record, save_records
from tpu_bench.system.files import data_digest, read_json, write_json
from tpu_bench.system.python_files import python_name


def score_variant(args: ScoreArgs) -> None:
    record, model = args.blank, open_session(args.session)
    samples, digests, dataset, notes = choose_samples(args.data)
    if args.data.database:
        record = replace(record, details={**record.details, "content": data_digest(sorted(digests))[:16]})
    answers = answers_to(samples, dataset["origin"], model, inputs_in(args.data.model.facts))
    if args.kept_references:
        answers, origin = with_references(answers, args.kept_references, next(iter(model.tools), ""))
        notes.append(origin)
    record = record.noting(*notes)
    record = score(record, model, args.harness, answers, digests, dataset, args.predictions, args.reference)
    if own := python_name(args.harness["type"]):
        record = replace(record, tools={**record.tools, file_tool(record.table): own.digest})
    save_records(args.records, [as_declared(record, args.declared)])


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
        with locating_errors(dataset["origin"], answer.sample):
            predicted.append(judge.predict(answer, harness, dataset))
        names.append(answer.sample.name)
        labels.append(answer.sample.label)
        report_progress(len(names), total, "samples")
    rate = total / (time.perf_counter() - started)
    print(f"scored {total} samples, {rate:.2f} a second")

    record = record.noting(*judge.review(predicted, labels, answer, harness, dataset))
    if predictions:
        write_json(predictions, {"names": names, "labels": labels, "predictions": predicted})
    theirs = read_json(reference) if reference else None
    metrics = judge.score(predicted, labels, theirs["predictions"] if theirs and theirs["names"] == names else None)
    record = record.noting(*judge.doubts(metrics, total))
    verdicts = zip(names, map(judge.is_right, predicted, labels), strict=True)
    hits = {name: right for name, right in verdicts if right is not None}
    kept = pack_answers(map(ScoredSample, digests, labels, predicted))
    compared = metrics.get("samples") if judge.compares_outputs else None  # it may leave some out
    metrics = {**metrics, "samples": compared or Metric(total)}
    return replace(with_provenance(record, session), metrics=metrics, hits=hits, answers=kept)
