"""Scores two rows again on the samples that both have, after their data set has changed."""

from __future__ import annotations

import io
from contextlib import redirect_stdout
from dataclasses import replace

from tpu_bench.errors import BenchError, InputError, install_line
from tpu_bench.harness import HARNESSES, file_tool
from tpu_bench.results.answers import unpack_answers
from tpu_bench.results.record import SHARE, Metric, Record


def on_common_samples(old: Record, new: Record) -> tuple[Record, Record] | None:
    """Return both rows with those metrics that can be worked out, or None. `samples` counts those in common."""
    if file_tool(new.table) in {*old.tools, *new.tools}:  # judging runs no code of the zoo
        return None
    return (old.answers and new.answers and _by_content(old, new)) or _by_name(old, new)


def _by_content(old: Record, new: Record) -> tuple[Record, Record] | None:
    a, b = (unpack_answers(row.answers) for row in (old, new))
    old_places = {(sample.digest, repr(sample.label)): place for place, sample in enumerate(a)}
    pairs = [(old_places[key], place) for place, x in enumerate(b) if (key := (x.digest, repr(x.label))) in old_places]
    if not pairs:
        return None
    harness, names, rows = HARNESSES.get(new.table), list(new.hits), []
    for side, (row, samples) in enumerate(((old, a), (new, b))):
        common = [samples[pair[side]] for pair in pairs]
        try:
            with redirect_stdout(io.StringIO()):  # COCO's evaluator prints
                metrics = harness.score([x.prediction for x in common], [x.label for x in common], None)
        except ImportError as error:
            raise InputError(f"{error}; {install_line(harness.extra, *harness.packages)}") from None
        except BenchError:  # they are too few for this metric
            return None
        metrics = {name: _declared_like(metric, row.metrics.get(name)) for name, metric in metrics.items()}
        hits = {
            names[place]: bool(harness.is_right(sample.prediction, sample.label))
            for (_, place), sample in zip(pairs, common, strict=True)
            if len(names) == len(b)
        }
        rows.append(replace(row, metrics={**metrics, "samples": Metric(len(pairs))}, hits=hits))
    return rows[0], rows[1]


def _declared_like(metric: Metric, stored: Metric | None) -> Metric:
    """The harness does not know the direction that the case gave it."""
    return metric._replace(better=stored.better) if stored and stored.better else metric


def _by_name(old: Record, new: Record) -> tuple[Record, Record] | None:
    """A run of format 1 knows only which samples were right, and so gives only the main metric."""
    names = [name for name in new.hits if name in old.hits]
    if not names or old.details.get("dataset") != new.details.get("dataset"):
        return None

    def scored(row: Record) -> Record:
        hits = {name: row.hits[name] for name in names}
        share = Metric(sum(hits.values()) / len(hits), SHARE, better="higher")
        return replace(row, metrics={row.main_metric: share, "samples": Metric(len(hits))}, hits=hits, answers=b"")

    return scored(old), scored(new)
