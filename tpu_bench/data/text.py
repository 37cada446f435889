"""The `text` and `sentence_pair` preprocessors: one sentence or two, each turned into tokens by itself."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpu_bench.errors import InputError, Location
from tpu_bench.files import MIB, read_text
from tpu_bench.tree import checks, sources

if TYPE_CHECKING:
    from tpu_bench.data.database import Feed
    from tpu_bench.data.datasets import Dataset

MAX_TOKENIZER_BYTES = 128 * MIB
_INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids")


class Text:
    packages: tuple[str, ...] = ("tokenizers",)
    required: tuple[str, ...] = ("tokenizer",)
    options: Mapping[str, checks.Check[Any]] = {
        "tokenizer": sources.file_source,
        "length": checks.whole(2, 1_000_000),
        "input_names": checks.some_of(checks.text),
        "text_columns": checks.some_of(checks.text),
        "label_column": checks.text,
        "label_names": checks.map_of(checks.whole(0)),
    }

    def __init__(self, sentences: int) -> None:
        self._sentences = sentences

    def open_dataset(self, location: Path, options: Mapping[str, Any]) -> Dataset:
        from tpu_bench.data.text_sets import open_texts

        return open_texts(location, options, self._sentences)

    def convert(self, content: bytes, options: Mapping[str, Any]) -> list[Feed]:
        import numpy as np

        encodings = map(load_tokenizer(options["tokenizer"], options.get("length")).encode, json.loads(content))
        names = options.get("input_names", _INPUT_NAMES)
        return [
            dict(zip(names, np.array([tokens.ids, tokens.attention_mask, tokens.type_ids], np.int32), strict=False))
            for tokens in encodings
        ]


@cache
def load_tokenizer(file: str, length: int | None) -> Any:
    from tokenizers import Padding, Tokenizer, Truncation

    description = read_text(file, MAX_TOKENIZER_BYTES)
    try:
        tokenizer = Tokenizer.from_str(description)
        if length:
            pads = ((tokenizer.compile().token_to_id(token), token) for token in ("[PAD]", "<pad>"))
            pad_id, pad_token = next((pad for pad in pads if pad[0] is not None), (0, ""))
            if own := tokenizer.padding:
                tokenizer.padding = Padding(own.direction, own.pad_id, own.pad_type_id, own.pad_token, length)
            else:
                tokenizer.padding = Padding(pad_id=pad_id or 0, pad_token=pad_token, length=length)
            tokenizer.truncation = Truncation(length)
        else:
            tokenizer.padding = None
        return tokenizer.compile()
    except ValueError as error:
        raise InputError(f"cannot be read as a tokenizer.json: {error}", Location(file)) from error


SINGLE, PAIR = Text(1), Text(2)
