"""What `accept` writes for people to review and commit."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import yaml

from tpu_bench.errors import InputError
from tpu_bench.results.metrics import HIGHER, LOWER, STATS
from tpu_bench.results.record import MEASURED, SKIPPED, Metric, Record
from tpu_bench.results.sampling import with_median_time
from tpu_bench.system.files import MIB, data_digest, read_text, write_text
from tpu_bench.system.redaction import redact
from tpu_bench.tree import checks
from tpu_bench.tree.checks import fields, list_of, map_of, number, text
from tpu_bench.tree.loader import Node, parse

VERSION = 1
MAX_BYTES = 16 * MIB
_WORDS = ("case", "name", "table", "target", "prec", "shape", "artifact", "config", "measurement", "fed")


@dataclass(frozen=True)
class AcceptedRow:
    """Its Records hold only the values that the file shows."""

    old: Record | None
    new: Record  # its status is `skipped` if the row may be gone
    run: str
    flags: Sequence[str] = ()  # of that run, such as `--limit 50`
    same: Sequence[str] = ()  # the metrics that it leaves as they were; both Records hold those

    @property
    def moved(self) -> list[str]:
        return [name for name in self.new.metrics if name not in (*self.same, "samples")]


@dataclass(frozen=True)
class Acceptance:
    why: str
    day: date
    until: date | None  # its last day
    rows: Sequence[AcceptedRow]
    number: int = 0  # orders those of one day
    file: Path = Path()

    def id_of(self, row: AcceptedRow) -> str:
        return data_digest([str(self.day), self.number, row.run, row.new.key, _values(row.new)])[:12]

    def has_expired(self) -> bool:
        return bool(self.until and self.until < date.today())


def as_written(record: Record, metrics: Sequence[str]) -> Record:
    """Return what the file can hold of a row. A portable timing is judged by its median."""
    record = with_median_time(record)
    kept = {
        name: Metric(float(f"{metric.value:.6g}"), metric.unit, better=metric.better, declared=name != "samples")
        for name, metric in record.metrics.items()
        if name in (*metrics, "samples") and metric.value is not None
    }
    return Record(
        **{name: getattr(record, name) for name in _WORDS},
        metrics=kept,
        details={name: value for name, value in record.details.items() if name != "version"},
        machine={name: value for name, value in record.machine.items() if name in ("processor", "cores", "system")},
        build={name: value for name, value in record.build.items() if name in ("id", "system")},
        tools={name: value for name, value in record.tools.items() if name in ("device", "threads")},
    )


def gone(record: Record) -> Record:
    return replace(record, status=SKIPPED, metrics={}, build={})


def write_acceptance(folder: Path, acceptance: Acceptance) -> Path:
    cases = list(dict.fromkeys(row.new.case for row in acceptance.rows))
    subject = re.sub(r"[^\w.-]", "_", cases[0])[:60] + (f"-and-{len(cases) - 1}-more" if cases[1:] else "")
    names = (f"{acceptance.day}-{subject}{f'-{n}' * (n > 1)}.yaml" for n in itertools.count(1))
    file = next(folder / name for name in names if not (folder / name).exists())
    head = {"version": VERSION, "why": redact(acceptance.why), "date": acceptance.day, "until": acceptance.until}
    head |= {"number": acceptance.number}
    data = {name: value for name, value in head.items() if value} | {"rows": list(map(_row_data, acceptance.rows))}
    write_text(file, yaml.safe_dump(data, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120))
    return file


def read_acceptances(folder: Path) -> list[Acceptance]:
    files = (x for x in sorted(folder.glob("*")) if x.suffix.lower() in (".yaml", ".yml") and x.name[0] != ".")
    return list(map(_read, files))


def _values(record: Record | None) -> dict[str, float]:
    return {name: x.value for name, x in record.metrics.items() if x.value is not None} if record else {}


def _digest(values: Mapping[str, float]) -> str:
    return data_digest(sorted((name, float(value)) for name, value in values.items()))[:8]


def _row_data(row: AcceptedRow) -> dict[str, Any]:
    record, usual = row.new, {"name": row.new.case, "table": STATS, "measurement": MEASURED}
    values, metrics = _values(record), {**(row.old.metrics if row.old else {}), **record.metrics}
    new = {name: value for name, value in values.items() if name not in row.same}
    data = {name: value for name in _WORDS if (value := getattr(record, name)) != usual.get(name)}
    data |= {
        "old": {name: value for name, value in _values(row.old).items() if name not in row.same},
        "new": new if values else "gone",
        "same": {name: values[name] for name in row.same},
        "units": {name: metric.unit for name, metric in metrics.items() if metric.unit},
        "better": {name: metric.better for name, metric in metrics.items() if metric.better},
        "run": row.run,
        "flags": list(row.flags),
        **{name: dict(getattr(record, name)) for name in ("details", "machine", "tools")},
        "build": record.build and {**record.build, "values": _digest(new)},
    }
    return {name: value for name, value in data.items() if value or name == "new"}


def _day(node: Node, key: str) -> date:
    try:
        return date.fromisoformat(text(node, key))
    except ValueError:
        raise checks.mismatch(node, key, "a date such as 2027-01-31") from None


def _new_values(node: Node, key: str) -> dict[str, float] | None:
    if str(node.data).lower() == "gone":
        return None
    if not isinstance(node.data, dict):
        raise checks.mismatch(node, key, "a map of metrics to values, or `gone`")
    return map_of(number)(node, key)


def _row(node: Node, key: str) -> AcceptedRow:
    row = _ROW(node, key)
    words = {"name": row["case"], "table": STATS, "prec": ""} | {x: row[x] for x in _WORDS if x in row}
    blank = Record(**words, **{name: row.get(name, {}) for name in ("details", "machine", "tools")})

    same, build = row.get("same", {}), row.get("build", {})

    def holding(values: Mapping[str, float]) -> Record:
        units, better = row.get("units", {}), row.get("better", {})
        metrics = {
            x: Metric(int(y)) if x == "samples" else Metric(y, units.get(x, ""), "", better.get(x, ""), declared=True)
            for x, y in {**same, **values}.items()
        }
        is_its_own = "time" in values and _digest(values) == build.get("values")  # else someone has edited them
        own = {x: build[x] for x in ("id", "system") if x in build} if is_its_own else build and {"id": "unknown"}
        return replace(blank, metrics=metrics, build=own)

    old = holding(row.get("old", {})) if row.get("old") or same else None
    if row["new"] is None:
        return AcceptedRow(old, gone(blank), row["run"], row.get("flags", ()))
    if not row["new"] and not same:
        raise InputError("`new` needs a value, or the word `gone`", node.where)
    return AcceptedRow(
        old, holding(row["new"]), row["run"], row.get("flags", ()), [x for x in same if x not in row["new"]]
    )


_ROW = fields(
    {
        **dict.fromkeys((*_WORDS, "run"), text),
        **dict.fromkeys(("units", "details", "machine", "tools", "build"), map_of(text)),
        **dict.fromkeys(("old", "same"), map_of(number)),
        "new": _new_values,
        "flags": list_of(text),
        "better": map_of(checks.one_of(HIGHER, LOWER)),
    },
    required=["case", "target", "new", "run"],
)
_FILE = fields(
    {
        "version": checks.matching(str(VERSION), f"{VERSION} for this tpu-bench"),
        "why": checks.matching(r".*\S.*", "the reason"),
        "date": _day,
        "until": _day,
        "number": number,
        "rows": list_of(_row),
    },
    required=["version", "why", "date", "rows"],
)


def _read(file: Path) -> Acceptance:
    document, repeated = parse(read_text(file, MAX_BYTES), str(file))
    for key, where in repeated:
        raise InputError(f"`{key}` is given twice", where)
    data = _FILE(document, "an acceptance")
    return Acceptance(data["why"], data["date"], data.get("until"), data["rows"], int(data.get("number", 0)), file)
