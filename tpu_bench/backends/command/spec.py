"""What a command case's `commands` may say."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from tpu_bench.backends.command.readers import TEXT_READERS
from tpu_bench.backends.command.units import convert
from tpu_bench.errors import InputError
from tpu_bench.results.record import ESTIMATED, HIGHER, LOWER, MEASURED, SIMULATED
from tpu_bench.results.statistics import statistic_named
from tpu_bench.timing import MeasureArgs
from tpu_bench.training.trainer_logs import Layout
from tpu_bench.tree import checks, sources, values
from tpu_bench.tree.checks import fields, list_of, text
from tpu_bench.tree.loader import Node

_OF_TEXT = ("file", "take")
# Each way of reading a metric, with the options that go with it.
_READERS = {
    **dict.fromkeys(TEXT_READERS, _OF_TEXT),
    "wall_time": (),
    "event": ("take",),
    "series": (*_OF_TEXT, "last", "strict"),
    "parity": ("folder", "standalone_log", "trainer_logs", "trainers", "jsonl", "per_trainer"),
}


class MetricSpec(msgspec.Struct, omit_defaults=True):
    """One entry of a command's `metrics`."""

    reader: str
    query: str  # the value of the reader's own option
    unit: str = ""
    better: str = ""
    take: str = ""
    file: str | None = None
    last: int | None = None
    strict: bool = True
    folder: str = "."
    standalone_log: str = Layout.standalone
    trainer_logs: str = Layout.trainers
    trainers: int | None = None
    jsonl: bool = False
    per_trainer: bool = False


class CommandArgs(MeasureArgs):
    folder: str
    command: str | tuple[str, ...]
    metrics: dict[str, MetricSpec]
    inputs: list[str]
    peak_tops: float | None
    outputs: list[str]


@checks.like(text)
def _pattern(node: Node, key: str) -> str:
    try:
        groups = re.compile(pattern := text(node, key)).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"`{key}` is not a valid regular expression: {error}", node.where) from None
    if groups != 1:
        raise InputError(f"`{key}` needs exactly one (group), around the number; write others as (?:...)", node.where)
    return pattern


@checks.like(text)
def _jmespath(node: Node, key: str) -> str:
    import jmespath

    try:
        jmespath.compile(expression := text(node, key))
    except (ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0].removesuffix(":").removesuffix(", for expression")
        raise InputError(f"`{key}` is not valid JMESPath: {cause}", node.where) from None
    return expression


@checks.like(text)
def _statistic(node: Node, key: str) -> str:
    statistic_named(name := text(node, key).lower(), node.where)
    return name


_METRIC = fields(
    {
        "regex": _pattern,
        "json": text,
        "jmespath": _jmespath,
        "csv": text,
        **dict.fromkeys(("event", "series", "parity", "file", "folder", "standalone_log", "trainer_logs"), text),
        **dict.fromkeys(("wall_time", "strict", "jsonl", "per_trainer"), checks.flag),
        **dict.fromkeys(("last", "trainers"), checks.count),
        "take": _statistic,
        "unit": text,
        "better": checks.one_of(HIGHER, LOWER),
    }
)


@checks.like(checks.map_of(_METRIC))
def _metrics(node: Node, key: str) -> dict[str, MetricSpec]:
    metrics = {}
    for name, entry in checks.nodes(node, key).items():
        metric = _METRIC(entry, f"{key}.{name}")
        if len(readers := [reader for reader in _READERS if metric.get(reader)]) != 1:
            raise InputError(f"`{key}.{name}` takes one of: {', '.join(_READERS)}", entry.where)
        if stray := metric.keys() - {*readers, *_READERS[readers[0]], "unit", "better"}:
            raise InputError(f"`{min(stray)}` does not go with `{readers[0]}`", entry.where)
        if "series" in metric and "file" not in metric:
            raise InputError("`series` needs the `file` that it is in", entry.where)
        metric |= {"unit": "s"} if metric.get("wall_time") else {}
        convert(name, 1, metric.get("unit", ""), entry.where)
        metrics[name] = MetricSpec(readers[0], str(metric.pop(readers[0])), **metric)
    if not metrics:
        raise checks.mismatch(node, key, "at least one metric")
    return metrics


_COMMAND = fields(
    {
        "command": sources.command,
        "name": values.file_name,
        "inputs": list_of(text),
        "outputs": list_of(text),
        "needs": list_of(text),
        "metrics": _metrics,
        "prec": text,
        "measurement": checks.one_of(MEASURED, SIMULATED, ESTIMATED),
    },
    required=["command"],
)


@checks.like(_COMMAND, sources.command)
def _command(node: Node, key: str) -> dict[str, Any]:
    entry = _COMMAND(node, key) if isinstance(node.data, dict) else {"command": sources.command(node, key)}
    return entry | {"where": node.where}


COMMANDS = fields(dict.fromkeys(values.STAGES, list_of(_command)))
