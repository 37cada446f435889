"""Reads JSON Lines and Parquet, whose rows name their values."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tpu_bench.data.labels import MAX_LABEL_FILE_BYTES
from tpu_bench.errors import InputError, Location, import_extra, suggestion
from tpu_bench.system.files import MIB, parse_json, read_text
from tpu_bench.system.redaction import shorten

MAX_ROWS = 5_000_000


class Row(NamedTuple):
    values: dict[str, Any]  # by their names in lower case
    where: Location  # in Parquet, the line is the row's number from 1

    def value(self, name: str) -> Any:
        if (found := self.values.get(name.lower())) is None:
            hint = "" if name.lower() in self.values else suggestion(name, self.values)
            raise InputError(f"this row has no {name!r}{hint}", self.where)
        return found

    def text(self, name: str) -> str:
        if not isinstance(found := self.value(name), str):
            raise InputError(f"{name!r} must be text, not {shorten(repr(found), 60)}", self.where)
        return found


def has_named_values(file: Path) -> bool:
    return file.suffix.lower() in (".jsonl", ".ndjson", ".parquet")


def read_rows(file: Path) -> list[Row]:
    rows = []
    for line, values in _parquet(file) if file.suffix.lower() == ".parquet" else _json_lines(file):
        if not isinstance(values, dict):
            raise InputError('each line must be one object, such as {"text": ...}', Location(str(file), line))
        rows.append(Row({name.lower(): value for name, value in values.items()}, Location(str(file), line)))
    if not rows:
        raise InputError("it holds no row", Location(str(file)))
    return rows


def _json_lines(file: Path) -> Iterator[tuple[int, Any]]:
    lines = enumerate(read_text(file, MAX_LABEL_FILE_BYTES).split("\n"), 1)
    return ((number, parse_json(line, Location(str(file), number))) for number, line in lines if line.strip())


def _parquet(file: Path) -> Iterator[tuple[int, Any]]:
    arrow, parquet = (import_extra(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
    try:
        with parquet.ParquetFile(file) as table:
            size = sum(table.metadata.row_group(group).total_byte_size for group in range(table.num_row_groups))
            if size > MAX_LABEL_FILE_BYTES or table.metadata.num_rows > MAX_ROWS:
                message = f"unpacked, it passes the limit of {MAX_LABEL_FILE_BYTES // MIB} MiB or {MAX_ROWS:,} rows"
                raise InputError(message, Location(str(file)))
            return enumerate(table.read().to_pylist(), 1)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"cannot be read as Parquet: {error}", Location(str(file))) from error
