"""One side of a comparison: a run, several that read as one, or a `stats.csv`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tpu_bench.errors import InputError
from tpu_bench.results.history import DamagedRun, Run, skip
from tpu_bench.results.record import SKIPPED, STATS, Record
from tpu_bench.results.shards import missing_shards


@dataclass(frozen=True)
class Side:
    label: str
    records: Sequence[Record]
    runs: Sequence[Run] = ()  # none for a CSV
    missing: Mapping[str, str] = field(default_factory=dict)  # what is wrong with a shard, by its name

    @classmethod
    def of(cls, label: str, runs: Iterable[Run]) -> Side:
        """A later run's rows replace an earlier one's."""
        rows: dict[tuple[object, ...], list[Record]] = {}
        whole = []
        for run in runs:
            try:
                own: dict[tuple[object, ...], list[Record]] = {}
                for record in run.records("hits"):
                    own.setdefault((record.table, record.name, record.target, record.prec, record.shape), []).append(
                        record
                    )
            except DamagedRun as error:
                skip(error)
                continue
            whole.append(run)
            # A row that failed may not know its shape, so it stands for the case's rows of any.
            measured = {key[:-1] for key in own}
            shapeless = {key[:-1] for key in own if not key[-1]}
            stays = (key for key in rows if key[:-1] not in shapeless and (key[-1] or key[:-1] not in measured))
            if run.interrupted:  # what it never got to is no news
                own = {key: each for key, each in own.items() if each[0].status != SKIPPED or key not in rows}
                rows |= own
            else:
                rows = {key: rows[key] for key in stays} | own
        if not whole:
            raise InputError(f"{label} has no run that can be read")
        return cls(label, [record for each in rows.values() for record in each], whole, missing_shards(whole))

    def was_to_measure(self, record: Record, any_target: bool = False) -> bool:
        """Whether a row of another side lies within this one's selection, as far as that is known."""
        if not self.runs:
            targets = {row.target.lower() for row in self.records}
            return record.table == STATS and (
                any_target or not record.target or record.target.lower() in targets or "" in targets
            )
        return any(
            (run.stage == "precision") == record.is_accuracy
            and (any_target or run.scope.has_target(record.target))
            and run.scope.covers(record.case)
            and not run.completes  # which takes only the shapes and targets that failed
            for run in self.runs
        )
