"""The `wer` harness: word and character error rates of a transcript, counted by jiwer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any

from tpu_bench.engine.child import report_input
from tpu_bench.errors import BenchError, InputError, Location
from tpu_bench.harness import Answer, Harness, Options, chosen_output
from tpu_bench.results.record import SHARE, Metric
from tpu_bench.system.files import MIB, parse_json, read_text
from tpu_bench.tree import checks

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BLANKS = ("<pad>", "[pad]", "<blank>", "<blk>")
_SPACES = str.maketrans("|\N{LOWER ONE EIGHTH BLOCK}", "  ")  # of wav2vec 2.0, and of SentencePiece


class WordErrorRate(Harness):
    metrics = ("wer", "cer")
    options: Mapping[str, checks.Check[Any]] = {
        "output": checks.text,
        "vocabulary": checks.path,
        "blank": checks.whole(0),
        "normalize": checks.flag,
    }
    packages, extra = ("jiwer",), "speech"

    def predict(self, answer: Answer, options: Options, dataset: Options) -> dict[str, Any]:
        """Return the transcript, and for each metric its errors and the label's length."""
        import jiwer

        if not isinstance(label := answer.sample.label, str):
            message = "this sample's label is not text; give `input.label_column`, and JSON Lines if all are digits"
            raise InputError(message)
        texts = [label, _transcript(chosen_output(answer.outputs[0], options), options)]
        if options.get("normalize"):
            texts = jiwer.RemovePunctuation()([text.lower() for text in texts])
        wanted, given = (" ".join(text.split()) for text in texts)
        counts = {"wer": jiwer.process_words(wanted, given), "cer": jiwer.process_characters(wanted, given)}
        return {"text": given} | {
            name: (x.substitutions + x.deletions + x.insertions, x.substitutions + x.deletions + x.hits)
            for name, x in counts.items()
        }

    def score(
        self, predictions: Sequence[Any], labels: Sequence[Any], reference: Sequence[Any] | None
    ) -> dict[str, Metric]:
        totals = {name: [sum(each[name][part] for each in predictions) for part in (0, 1)] for name in self.metrics}
        if not totals["wer"][1]:
            raise InputError("the labels hold no word")
        return {name: Metric(errors / length, SHARE) for name, (errors, length) in totals.items()}

    def doubts(self, metrics: Mapping[str, Metric], samples: int) -> list[str]:
        is_guessing = (metrics["wer"].value or 0) >= 0.9
        return ["at chance level: check `normalize`, `vocabulary` and `blank`"] * is_guessing


def _transcript(output: NDArray[Any], options: Options) -> str:
    """Scores are decoded as CTC: the best token of each frame, without repeats and blanks."""
    import numpy as np

    if output.dtype.kind in "OU" and output.size == 1:
        return str(output.item())
    if output.ndim != 2 or output.dtype.kind not in "fiu" or "vocabulary" not in options:
        message = "wer needs one text, or a score for each frame and token with a `vocabulary`"
        raise InputError(f"{message}; the output is {output.dtype}{list(output.shape)}")
    if np.isnan(output).any():
        raise BenchError("the model's scores for this sample hold NaN")
    tokens = _vocabulary(options["vocabulary"])
    if (blank := options.get("blank", next((x for x in tokens if tokens[x].lower() in _BLANKS), None))) is None:
        raise InputError(f"the vocabulary has none of {', '.join(_BLANKS)}; give `blank`, that token's number")
    if (known := tokens.keys() | {blank}) != set(range(output.shape[1])):
        raise InputError(f"the vocabulary has {len(known)} tokens, but the output is {list(output.shape)}")
    return "".join(tokens[x] for x, _ in groupby(output.argmax(1).tolist()) if x != blank).translate(_SPACES)


@cache
def _vocabulary(file: str) -> dict[int, str]:
    report_input(file)
    numbers = parse_json(read_text(file, 16 * MIB), Location(file))
    if isinstance(numbers, list) and all(isinstance(token, str) for token in numbers):
        return dict(enumerate(numbers))
    if not (isinstance(numbers, dict) and all(isinstance(number, int) for number in numbers.values())):
        raise InputError("a vocabulary is a list of tokens, or a map of tokens to their numbers", Location(file))
    return {number: token for token, number in numbers.items()}


HARNESS = WordErrorRate()
