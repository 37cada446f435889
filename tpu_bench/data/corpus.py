"""The `corpus` preprocessor: one long text, turned into tokens and cut into windows for a language model."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpu_bench.data.datasets import Dataset, Entry
from tpu_bench.data.text import load_tokenizer, names_by_role
from tpu_bench.errors import InputError, Location
from tpu_bench.system.files import MIB, read_text
from tpu_bench.tree import checks, sources

if TYPE_CHECKING:
    from tpu_bench.data.database import Feed

MAX_TEXT_BYTES = 16 * MIB  # a tokenizer takes over a hundred times as much memory
_INPUT_NAMES = ("input_ids", "attention_mask", "position_ids")

packages, required = ("tokenizers",), ("tokenizer", "length")
options: Mapping[str, checks.Check[Any]] = {
    "tokenizer": sources.file_source,
    "length": checks.whole(2, 1_000_000),
    "input_names": checks.some_of(checks.text),
    "text_column": checks.text,
}


def open_dataset(location: Path, options: Mapping[str, Any]) -> Dataset:
    from tpu_bench.data.text_sets import only_table

    file, length = only_table(location), options["length"]
    tokens = list(load_tokenizer(options["tokenizer"], None, may_cut=False).encode(_text_in(file, options)).ids)
    if len(tokens) < 2:
        raise InputError("it holds fewer than two tokens", Location(str(file)))
    starts = range(0, len(tokens) - 1, length)  # a last window of one token has nothing to predict
    windows = {f"{file.name}, from token {at}": json.dumps(tokens[at : at + length]).encode() for at in starts}
    return Dataset(file.parent, [Entry(name, None) for name in windows], windows.__getitem__)


def _text_in(file: Path, options: Mapping[str, Any]) -> str:
    from tpu_bench.data.row_files import has_named_values, read_rows

    if not has_named_values(file):
        if "text_column" in options or file.suffix.lower() in (".csv", ".tsv"):
            raise InputError("a corpus is plain text, or a column of JSON Lines or Parquet", Location(str(file)))
        return read_text(file, MAX_TEXT_BYTES)
    text = "\n\n".join(row.text(options.get("text_column", "text")) for row in read_rows(file))
    if len(text) > MAX_TEXT_BYTES:
        raise InputError(f"its text is larger than the limit of {MAX_TEXT_BYTES // MIB} MiB", Location(str(file)))
    return text


def convert(content: bytes, options: Mapping[str, Any]) -> list[Feed]:
    """The last window is padded on the right, where a causal model does not look. The harness needs its mask."""
    import numpy as np

    tokens, positions = json.loads(content), np.arange(options["length"], dtype=np.int32)
    arrays = np.pad(np.array(tokens, np.int32), (0, len(positions) - len(tokens))), positions < len(tokens), positions
    given = names_by_role(options.get("input_names", ()), _INPUT_NAMES)
    return [{name or role: x.astype(np.int32) for name, role, x in zip(given, _INPUT_NAMES, arrays, strict=True)}]
