"""The `references` step: keeps the FP32 graph's outputs, so that a later runtime is held to an earlier one's."""

from __future__ import annotations

import datetime
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from filelock import FileLock

from tpu_bench.backends.batches import Outputs, default_feed
from tpu_bench.data.casting import is_text
from tpu_bench.data.database import Feed, Sample
from tpu_bench.engine.child import report_input, report_progress
from tpu_bench.errors import BenchError, Location, counted
from tpu_bench.harness import Answer, ReferenceArgs
from tpu_bench.harness.batch_runner import BatchRunner
from tpu_bench.harness.reference_files import RENEW, Reference, model_key, read_reference, sample_key, write_reference
from tpu_bench.harness.samples import answers_to, choose_samples, locating_errors
from tpu_bench.models.closeness import TOLERANCE, distance
from tpu_bench.models.session import Session, Tensor, inputs_in, open_session
from tpu_bench.system.files import data_digest, file_digest, read_json, text_digest, write_json

WITNESS = "witness.npz"  # one batch with its inputs, which a runtime must reproduce before it adds references


def keep_references(args: ReferenceArgs) -> None:
    folder = args.store / model_key(args.data.model.file)
    samples, digests, dataset, _ = choose_samples(args.data)
    defaults = default_feed(inputs_in(args.data.model.facts))
    files: list[Path] = []

    def missing() -> Iterator[Sample]:
        for sample in samples:
            files.append(folder / _file_name(sample, defaults))
            report_progress(len(files), len(digests), "samples")
            if args.renew or not files[-1].exists():
                yield sample

    args.store.mkdir(parents=True, exist_ok=True)
    # Other targets, outdirs and machines share the folder.
    with FileLock(folder.with_name(f".{folder.name}.lock")):
        if first := next(others := missing(), None):
            _add(first, others, dataset["origin"], folder, args)
        made_by = Counter(read_reference(file)[1:3] for file in files)
        content = data_digest(list(map(file_digest, files)))
    report_input(str(folder))
    origins = sorted({origin for origin, _ in made_by})
    own = sum(count for (_, runtime), count in made_by.items() if runtime == _build_of(args))
    write_json(args.listing, {"files": list(map(str, files)), "origins": origins, "own": own, "content": content})


def _file_name(sample: Sample, defaults: Feed) -> str:
    return f"{sample_key([{**defaults, **feed} for feed in sample.feeds])}.npz"


def _build_of(args: ReferenceArgs) -> str:
    return text_digest(args.runtime)[:16]


def _add(first: Sample, others: Iterable[Sample], source: str, folder: Path, args: ReferenceArgs) -> None:
    """The new files move in only once all are made, so a step that fails or is killed changes nothing."""
    model = open_session({"open": args.opener, "artifact": str(args.data.model.file)})
    origin, build = f"{' '.join(next(iter(model.tools.items())))} on {datetime.date.today()}", _build_of(args)
    inputs = inputs_in(args.data.model.facts)
    defaults = default_feed(inputs)
    partial = folder.with_name(f".partial.{folder.name}")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        if args.renew or not any(folder.glob("*.npz")):
            with locating_errors(source, first):
                batch = next(BatchRunner(model, first, inputs).batcher.batches([first]))
            feed = {tensor.name: array for tensor, array in zip(inputs, batch, strict=True)}
            write_reference(partial / WITNESS, Reference([_infer(model, inputs, feed)], origin, build, feed))
        else:
            _check_witness(model, inputs, folder / WITNESS)
        for sample, outputs, _ in answers_to(chain([first], others), source, model, inputs):
            with locating_errors(source, sample):
                _refuse_nan(outputs)
            write_reference(partial / _file_name(sample, defaults), Reference(outputs, origin, build, {}))
        folder.mkdir(exist_ok=True)
        for file in (made := sorted(partial.iterdir(), key=lambda each: each.name != WITNESS)):
            file.replace(folder / file.name)
        print(f"kept {counted(len(made), 'file')} in {folder}")
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _infer(model: Session, inputs: Sequence[Tensor], batch: Feed) -> Outputs:
    return next(answers_to([Sample(WITNESS, [batch], None)], "", model, inputs)).outputs[0]


def _check_witness(model: Session, inputs: Sequence[Tensor], file: Path) -> None:
    """New data, or a higher --limit, must not let a broken runtime write its own references."""
    kept = read_reference(file)
    outputs = _infer(model, inputs, kept.inputs)
    # A model that draws random numbers does not even repeat itself.
    if not _are_close(outputs, kept.outputs[0]) and _are_close(outputs, _infer(model, inputs, kept.inputs)):
        message = (
            f"this runtime no longer gives the outputs of {kept.origin}, so it cannot make the references that "
            f"are missing; if it is the one that is right, run {RENEW}"
        )
        raise BenchError(message, Location(str(file)))


def _are_close(ours: Outputs, theirs: Outputs) -> bool:
    if [array.size for array in ours.values()] != [array.size for array in theirs.values()]:
        return False
    return all(
        np.array_equal(a.astype(str), b.astype(str)) if is_text(a) or is_text(b) else distance(a, b) <= TOLERANCE
        for a, b in ((a.ravel(), b.ravel()) for a, b in zip(ours.values(), theirs.values(), strict=True))
    )


def _refuse_nan(outputs: Iterable[Outputs]) -> None:
    for name, array in (each for run in outputs for each in run.items()):
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise BenchError(f"the FP32 graph's output {name!r} holds NaN, so it cannot be a reference")


def with_references(answers: Iterable[Answer], listing: Path, runtime: str) -> tuple[Iterator[Answer], str]:
    """Return the answers with their kept outputs, and the row's note on where those came from."""
    listed = read_json(listing)
    note = f"references from {' and '.join(listed['origins'])}"
    if listed["own"] and any(origin.startswith(f"{runtime} ") for origin in listed["origins"]):
        which = "they are" if listed["own"] == len(listed["files"]) else f"{listed['own']} of them are"
        note += f" ({which} this build's own, and cannot show its faults)"
    pairs = zip(answers, listed["files"], strict=True)
    return (answer._replace(reference=read_reference(Path(file)).outputs) for answer, file in pairs), note
