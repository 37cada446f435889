"""One measured row."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from tpu_bench.files import read_json, write_json

RECORDS_VERSION = 1
STATS = "stats"  # the table of timings; an accuracy table is named after its harness

LOAD = "load"  # the table of load tests
MEASURED, SIMULATED, ESTIMATED = "measured", "simulated", "estimated"
OK, UNSUPPORTED, SKIPPED = "ok", "unsupported", "skipped"
HIGHER, LOWER = "higher", "lower"
TIMING_METRICS = frozenset(
    {
        *("time", "p50", "p90", "p99", "ci_low", "ci_high", "throughput", "gops", "batch", "rounds", "processes"),
        *("peak_memory", "device_memory", "power", "cpu_usage", "traffic", "least_traffic"),
        *(f"{kind}{name}" for kind in ("", "estimated_") for name in ("time", "mac_utilization", "ddr_utilization")),
        *(f"launch_{part}" for part in ("total", "npu", "core1", "core2", "cpu")),
    }
)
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
    samples: Sequence[Sequence[float]] = ()  # the rounds of each timing process, in ms
    repeats: Sequence[float] = ()  # each process's median, in ms: the independent samples
    against: Sequence[float] = ()  # with --against: each process's time over that of the other build beside it
    against_values: Mapping[str, float] = field(default_factory=dict)  # and the other build's further metrics
    yardstick: Sequence[float] = ()  # beside each process: the ms of a fixed piece of arithmetic
    disturbances: Sequence[str] = ()  # what else went on meanwhile
    curves: Mapping[str, Sequence[Sequence[float]]] = field(default_factory=dict)  # of training: (step, value)
    hits: Mapping[str, bool] = field(default_factory=dict)  # whether each scored sample was right, by its name
    machine: Mapping[str, str] = field(default_factory=dict)
    tools: Mapping[str, str] = field(default_factory=dict)

    def value(self, metric: str) -> float | None:
        return self.metrics[metric].value if metric in self.metrics else None

    @property
    def main_metric(self) -> str:
        names = [name for name in self.metrics if name not in ("gops", "samples")]
        return "time" if "time" in names or not names else names[0]

    @property
    def is_accuracy(self) -> bool:
        return self.table not in (STATS, LOAD)

    @property
    def batch(self) -> int | None:
        """The first size of the first input."""
        return int(self.shape.partition(":")[0].partition("x")[0] or 0) or None

    @property
    def place(self) -> tuple[str, str, str, str]:
        return self.table, self.name, self.target, self.prec

    @property
    def threads(self) -> str:
        return self.details.get("threads") or self.tools.get("threads", "")

    @property
    def variables(self) -> tuple[tuple[str, str], ...]:
        """Those of a tpu-perf loop, which tell rows apart that are otherwise alike."""
        facts = ("version", "dataset", "content", "threads", "prec")
        return tuple(sorted((key.lower(), value) for key, value in self.details.items() if key not in facts))

    @property
    def title(self) -> str:
        """tpu-perf's name for an accuracy row repeats its precision and shape."""
        return self.name if self.table == STATS or not self.name.startswith(f"{self.case}_1_") else self.case

    @property
    def label(self) -> str:
        threads = f"threads={self.details['threads']}" if "threads" in self.details else ""
        words = (self.title, self.prec, self.shape, self.target, threads, *(f"{k}={v}" for k, v in self.variables))
        return " ".join(word for word in words if word not in ("", "-", "N/A"))

    @property
    def trend_metric(self) -> str:
        return "p50" if self.repeats and self.value("p50") else self.main_metric

    @property
    def series(self) -> str:
        """Names its line in a trend. A number of another kind, machine or data set is no part of the same one."""
        data = (self.details.get("dataset"), self.value("samples"), self.details.get("content"))
        hardware = (self.machine.get("processor"), self.machine.get("cores"), self.threads)
        parts = (self.table, self.label, self.trend_metric, self.measurement, *(data if self.is_accuracy else hardware))
        return "|".join(str(part or "") for part in parts)

    def noting(self, *notes: str) -> Record:
        return replace(self, note="; ".join(filter(None, [self.note, *notes])))

    def to_json(self) -> dict[str, Any]:
        metrics = {
            name: {key: part for key, part in metric._asdict().items() if part != ""}
            for name, metric in self.metrics.items()
        }
        return vars(self) | {"metrics": metrics}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Record:
        return cls(**{**data, "metrics": {name: Metric(**metric) for name, metric in data["metrics"].items()}})


def amount_text(value: float, unit: str, digits: int = 4) -> str:
    number = value * 100 if unit == SHARE else value
    text = f"{number:.0f}" if 10**digits <= abs(number) < 1e12 else f"{number:.{digits}g}"
    return f"{text}%" if unit == SHARE else f"{text} {unit}".strip()


def shape_text(inputs: Iterable[Iterable[int]]) -> str:
    """Return a Record's `shape`: sizes joined by `x`, and inputs by `:`."""
    return ":".join("x".join(map(str, sizes)) for sizes in inputs)


def save_records(path: str | Path, records: Iterable[Record]) -> None:
    write_json(path, {"version": RECORDS_VERSION, "records": [record.to_json() for record in records]})


def load_records(path: str | Path) -> list[Record]:
    return [Record.from_json(data) for data in read_json(path)["records"]]
