"""The prompts of a load test: from llm-load-test's data set, or made up to a length."""

from __future__ import annotations

import json
import random
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tpu_bench.data.text import load_tokenizer
from tpu_bench.errors import InputError, Location, warn
from tpu_bench.system.files import GIB, read_text

MAX_DATASET_BYTES = GIB
DEFAULT_QUERIES = 3000
_FIELDS = ("question", "tok_input_length", "tok_output_length")
_FALLBACK = "{system_prompt}\n\n{prompt}"
_TEMPLATES = {
    "llama": "<s>[INST] <<SYS>>\n{system_prompt}\n<</SYS>>\n\n{prompt} [/INST]",
    "flan": "Question: {prompt}\n\nAnswer:",
    "gpt-neox": _FALLBACK,
    "starcoder": "input: \n\n{prompt} \n\noutput:",
}
_DEFAULT_LIMITS = {"max_input_tokens": 16_000, "max_output_tokens": 4096, "max_sequence_tokens": 32_000}
# Each is one token in the usual vocabularies.
_WORDS = re.findall(
    r"\w+",
    "time year people way day man thing life child world school state family group country hand part place case week "
    "work point home water room area money story fact month book eye job word side kind head house friend hour game",
)


class Prompt(NamedTuple):
    id: Any
    text: str
    input_tokens: int
    output_tokens: int  # to ask for


def prompts_of(settings: Mapping[str, Any]) -> Callable[[int], Prompt]:
    """Return the prompt for each request's number. A data set goes round; made-up prompts never repeat."""
    options = settings["dataset"]
    if "synthetic" in options:
        return _Synthetic(settings.get("tokenizer"), settings["load_options"].get("seed", 0), **options["synthetic"])
    model = settings["plugin_options"].get("model_name", "")
    usual = next((text for name, text in _TEMPLATES.items() if name in model), _FALLBACK)
    prompts = read_dataset(options, options.get("custom_prompt_format") or usual)
    return lambda number: prompts[number % len(prompts)]


def read_dataset(options: Mapping[str, Any], template: str) -> list[Prompt]:
    file = options["file"]
    numbered = enumerate(read_text(file, MAX_DATASET_BYTES).split("\n"), 1)
    lines = [(number, line) for number, line in numbered if line.strip()]
    # The order is llm-load-test's, so that both send the same prompts.
    has_metadata = bool(lines) and not all(f'"{key}"' in lines[0][1] for key in _FIELDS)
    random.Random(1337).shuffle(lines := lines[has_metadata:])
    bounds = _DEFAULT_LIMITS | dict(options)
    prompts, is_readable = [], False
    for prompt in _parsed(lines, file, template):
        is_readable = True
        _, _, inputs, outputs = prompt
        sizes = {"input": inputs, "output": outputs, "sequence": inputs + outputs}
        if all(
            bounds.get(f"min_{name}_tokens", 0) < size < (bounds[f"max_{name}_tokens"] or float("inf"))
            for name, size in sizes.items()
        ):
            prompts.append(prompt)
            if len(prompts) == options.get("max_queries", DEFAULT_QUERIES):
                break
    if not prompts:
        example = '{"question": "Why?", "tok_input_length": 3, "tok_output_length": 64}'
        cause = "the bounds on tokens are exclusive" if is_readable else f"each line must be like {example}"
        raise InputError(f"no prompt is left: {cause}", Location(file))
    return prompts


def _parsed(lines: list[tuple[int, str]], file: str, template: str) -> Iterator[Prompt]:
    for number, line in lines:
        try:
            row = json.loads(line)
            parts: dict[str, str] = {"{prompt}": row["question"], "{system_prompt}": row.get("system_prompt") or ""}
            text = "".join(parts.get(piece, piece) for piece in re.split(r"(\{prompt\}|\{system_prompt\})", template))
            index = json.loads(json.dumps(row.get("index", number), allow_nan=False))  # the output cannot hold NaN
            yield Prompt(index, text, int(row["tok_input_length"]), int(row["tok_output_length"]))
        except KeyError as error:
            warn(f"skipped, since it has no {error}", Location(file, number))
        except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
            warn(f"skipped, since it is no prompt: {error}", Location(file, number))


class _Synthetic:
    """Random words, so that no prompt is served from a cache of prefixes."""

    def __init__(self, tokenizer: str | None, seed: int, input_tokens: int, output_tokens: int) -> None:
        self._seed, self._lengths, self._words = seed, (input_tokens, output_tokens), _WORDS
        if tokenizer:
            count = token_counter(tokenizer)
            self._words = [word for word in _WORDS if count(word) == 1 and count(f"{word} {word}") == 2]
            if len(self._words) < 2:
                message = "it has too few common English words as single tokens to make prompts of"
                raise InputError(message, Location(tokenizer))

    def __call__(self, number: int) -> Prompt:
        words = random.Random(f"{self._seed} {number}").choices(self._words, k=self._lengths[0])
        return Prompt(number, " ".join(words), *self._lengths)


def token_counter(file: str) -> Callable[[str], int]:
    tokenizer = load_tokenizer(file, None, may_cut=False)
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
