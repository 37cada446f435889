"""A harness that is one class in a Python file of the zoo. What it returns is checked."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tpu_bench.errors import BenchError, InputError, Location, suggestion
from tpu_bench.harness import Answer, Harness, Options
from tpu_bench.harness.returned import as_metrics
from tpu_bench.results.metrics import COSTS, TIMINGS, TOKEN_RATE
from tpu_bench.results.record import Metric
from tpu_bench.system.python_files import PythonName, locating_exceptions


class FileHarness(Harness):
    def __init__(self, in_file: PythonName, where: Location | None) -> None:
        self._in_file, found = in_file, in_file.load(where)
        if not (issubclass(found, Harness) if isinstance(found, type) else isinstance(found, Harness)):
            raise InputError(f"{in_file.name} must be a subclass of tpu_bench.harness.Harness", where)
        with locating_exceptions(in_file.file, InputError):
            self._own = own = found() if isinstance(found, type) else found
        metrics = getattr(own, "metrics", ())
        if not (isinstance(metrics, (tuple, list)) and metrics and all(isinstance(each, str) for each in metrics)):
            raise InputError(f'{in_file.name} needs the names of its `metrics`, as in ("wer",)', Location(in_file.file))
        if taken := [name for name in metrics if name in (*TIMINGS, *COSTS, TOKEN_RATE)]:
            raise InputError(
                f"a gate on {taken[0]!r} would judge the timing; rename that metric", Location(in_file.file)
            )
        if not (isinstance(own.options, Mapping) and all(map(callable, own.options.values()))):
            message = f'the `options` of {in_file.name} must be checks by name, as in {{"beams": checks.count}}'
            raise InputError(message, Location(in_file.file))
        self.metrics, self.options, self.required = tuple(metrics), own.options, own.required
        self.packages, self.compares_outputs = own.packages, own.compares_outputs

    def predict(self, answer: Answer, options: Options, dataset: Options) -> Any:
        """An argmax would turn NaN into class 0, so that is refused first."""
        for name, array in (each for outputs in answer.outputs for each in outputs.items()):
            if array.dtype.kind == "f" and (array != array).any():
                raise BenchError(f"the output {name!r} holds NaN")
        with locating_exceptions(self._in_file.file):
            prediction = self._own.predict(answer, options, dataset)
        try:
            return json.loads(json.dumps(prediction, default=_plain, allow_nan=False))
        except (TypeError, ValueError, RecursionError) as error:
            message = f"{self._in_file.name}.predict must return finite numbers, text, or lists or dicts of them"
            raise BenchError(f"{message}: {error}") from error

    def score(
        self, predictions: Sequence[Any], labels: Sequence[Any], reference: Sequence[Any] | None
    ) -> dict[str, Metric]:
        with locating_exceptions(self._in_file.file):
            result = self._own.score(list(predictions), list(labels), reference)  # copies, which it may sort
            if isinstance(result, Mapping):
                result = {name: _scalar(value) for name, value in result.items()}
        found = as_metrics(self._in_file.name, result)
        for name in self.metrics:
            if name not in found or (found[name].value is None and name == self.metrics[0]):
                others = found.keys() - set(self.metrics)
                raise BenchError(f"{self._in_file.name}.score gave no number for {name!r}{suggestion(name, others)}")
        return {name: found[name] for name in (*self.metrics, *found)}

    def review(
        self, predictions: list[Any], labels: Sequence[Any], last: Answer, options: Options, dataset: Options
    ) -> list[str]:
        with locating_exceptions(self._in_file.file):
            return list(self._own.review(predictions, labels, last, options, dataset))

    def doubts(self, metrics: Mapping[str, Metric], samples: int) -> list[str]:
        with locating_exceptions(self._in_file.file):
            return list(self._own.doubts(metrics, samples))

    def is_right(self, prediction: Any, label: Any) -> bool | None:
        with locating_exceptions(self._in_file.file):
            return None if (right := self._own.is_right(prediction, label)) is None else bool(right)


def _scalar(value: Any) -> Any:
    """`item` would make a number of a masked value."""
    return value.reshape(()).tolist() if hasattr(value, "reshape") else value


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()
