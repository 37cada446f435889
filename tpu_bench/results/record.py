"""One measured row."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from tpu_bench.files import read_json, write_json

RECORDS_VERSION = 1
STATS = "stats"  # the table of timings; an accuracy table is named after its harness

MEASURED, SIMULATED, ESTIMATED = "measured", "simulated", "estimated"
OK, UNSUPPORTED, SKIPPED = "ok", "unsupported", "skipped"
HIGHER, LOWER = "higher", "lower"
SHARE = "share"  # the unit of a fraction of 1, which is shown as a percentage


class Metric(NamedTuple):
    value: float | None  # None: not known
    unit: str = ""
    text: str = ""  # shown in place of the value: what a plugin returned
    better: str = ""  # HIGHER or LOWER, where its name does not tell


@dataclass(frozen=True)
class Record:
    table: str  # STATS, or a harness
    name: str
    case: str
    target: str
    prec: str
    shape: str = ""
    ran_as: str = ""  # the precisions that the runtime reports for the arithmetic
    measurement: str = MEASURED
    status: str = OK  # otherwise it holds no measured value
    note: str = ""
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    details: Mapping[str, str] = field(default_factory=dict)  # facts that are not numbers, such as the data set
    samples: Sequence[float] = ()  # each timed round, in ms
    hits: Mapping[str, bool] = field(default_factory=dict)  # whether each scored sample was right, by its name
    machine: Mapping[str, str] = field(default_factory=dict)
    tools: Mapping[str, str] = field(default_factory=dict)

    def value(self, metric: str) -> float | None:
        return self.metrics[metric].value if metric in self.metrics else None

    @property
    def main_metric(self) -> str:
        names = [name for name in self.metrics if name not in ("gops", "samples")]
        return "time" if "time" in names or not names else names[0]

    def noting(self, *notes: str) -> Record:
        return replace(self, note="; ".join(filter(None, [self.note, *notes])))

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"metrics": {name: metric._asdict() for name, metric in self.metrics.items()}}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Record:
        return cls(**{**data, "metrics": {name: Metric(**metric) for name, metric in data["metrics"].items()}})


def shape_text(inputs: Iterable[Iterable[int]]) -> str:
    """Return a Record's `shape`: sizes joined by `x`, and inputs by `:`."""
    return ":".join("x".join(map(str, sizes)) for sizes in inputs)


def save_records(path: str | Path, records: Iterable[Record]) -> None:
    write_json(path, {"version": RECORDS_VERSION, "records": [record.to_json() for record in records]})


def load_records(path: str | Path) -> list[Record]:
    return [Record.from_json(data) for data in read_json(path)["records"]]
