"""The `text` and `sentence_pair` preprocessors: one sentence or two, each turned into tokens by itself."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpu_bench.errors import InputError, Location
from tpu_bench.system.files import MIB, parse_json, read_text
from tpu_bench.tree import checks, sources

if TYPE_CHECKING:
    from tpu_bench.data.database import Feed
    from tpu_bench.data.datasets import Dataset

MAX_TOKENIZER_BYTES = 128 * MIB
_INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids")
_TELLING_WORDS = {
    "input_ids": "^input_ids$",
    "attention_mask": "mask",
    "token_type_ids": "type|segment",
    "position_ids": "pos",
}


class Text:
    packages: tuple[str, ...] = ("tokenizers",)
    required: tuple[str, ...] = ()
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

        from tpu_bench.data.database import UNNAMED

        if "tokenizer" not in options:  # the model takes the text itself
            return [{options.get("input_names", [UNNAMED])[0]: np.array(text)} for text in json.loads(content)]
        encodings = map(load_tokenizer(options["tokenizer"], options.get("length")).encode, json.loads(content))
        names = names_by_role(options.get("input_names", _INPUT_NAMES), _INPUT_NAMES)
        tables = (np.array([tokens.ids, tokens.attention_mask, tokens.type_ids], np.int32) for tokens in encodings)
        return [{name: row for name, row in zip(names, table, strict=True) if name} for table in tables]


def names_by_role(given: Sequence[str], roles: Sequence[str]) -> list[str]:
    """A name that tells its role has it wherever it stands. The others take the free roles in their order."""
    telling = [name for place, name in enumerate(given) if place or name in roles]  # `masked_ids` may be the tokens
    told = [next((x for x in telling if re.search(_TELLING_WORDS[role], x, re.IGNORECASE)), "") for role in roles]
    told = [name if told.count(name) == 1 else "" for name in told]
    others = (name for name in given if name not in told)
    return [name or next(others, "") for name in told]


@cache
def load_tokenizer(file: str, length: int | None, may_cut: bool = True) -> Any:
    """Padding and cutting are set in its description, which `tokenizers` 0.x and 1.x read alike."""
    from tokenizers import Tokenizer

    def loaded() -> Any:
        tokenizer: Any = Tokenizer.from_str(json.dumps(description))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    description = parse_json(read_text(file, MAX_TOKENIZER_BYTES), Location(file))
    try:
        own_padding = description.pop("padding", None)
        description |= {} if may_cut else {"truncation": None}
        if length:
            padding = own_padding or _usual_padding(loaded())
            description["padding"] = {**padding, "strategy": {"Fixed": length}, "pad_to_multiple_of": None}
            truncation = {"direction": "Right", "strategy": "LongestFirst", "stride": 0}
            description["truncation"] = {**truncation, "max_length": length}
        return loaded()
    except Exception as error:  # 0.x raises no narrower type
        raise InputError(f"cannot be read as a tokenizer.json: {error}", Location(file)) from error


def _usual_padding(tokenizer: Any) -> dict[str, Any]:
    pads = ((tokenizer.token_to_id(token), token) for token in ("[PAD]", "<pad>"))
    pad_id, pad_token = next((pad for pad in pads if pad[0] is not None), (0, ""))
    return {"direction": "Right", "pad_id": pad_id, "pad_type_id": 0, "pad_token": pad_token}


SINGLE, PAIR = Text(1), Text(2)
