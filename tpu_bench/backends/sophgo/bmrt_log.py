"""Reads the output of `bmrt_test`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tpu_bench.system.redaction import shorten

_NUMBER = r"\d{1,15}(?:\.\d*)?(?:[eE][-+]?\d{1,2})?"
_VERSION = re.compile(r"Bmodel loaded, version (\S+)")
_NET = re.compile(r"(?:NetName|running network #\d+, name): ([^,]*),")
_STAGE = re.compile(r"---- stage (\d{1,9}) ----")
_NET_AND_STAGE = re.compile(r"\bnet(?:work)?\[([^\]]*)\] stage\[(\d{1,9})\]")
_TENSOR = re.compile(r"\b(Input|Output) \d+\).*shape=\[([\d ]{0,200})\]")
_OUTPUT_DATA = re.compile(r"output data #(\d{1,9}) shape: \[([\d ]{0,200})\]")
_LAUNCH = re.compile(
    rf"launch total time is (?P<total>{_NUMBER}) us \(npu (?P<npu>{_NUMBER}) us"
    rf"(?: ?\[(?P<core1>{_NUMBER}) us, ?(?P<core2>{_NUMBER}) us\])?, (?:cpu|normal) (?P<cpu>{_NUMBER}) us"
)
_CALCULATE = re.compile(rf"calculate +time\(s\): *({_NUMBER})\s*$")


class Stage(NamedTuple):
    """Either part is None where the text does not show it."""

    net: str | None = None
    number: int | None = None


class Run(NamedTuple):
    stage: Stage
    calculate_ms: float
    launch_us: dict[str, float]


@dataclass
class BmrtLog:
    version: str | None = None
    inputs: dict[Stage, list[list[int]]] = field(default_factory=dict)
    outputs: dict[Stage, list[list[int]]] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    fatal_lines: list[str] = field(default_factory=list)

    def runs_by_stage(self) -> dict[Stage, list[Run]]:
        grouped: dict[Stage, list[Run]] = {}
        for run in self.runs:
            grouped.setdefault(run.stage, []).append(run)
        return grouped

    def inputs_of(self, stage: Stage) -> list[list[int]]:
        only = next(iter(self.inputs.values())) if len(self.inputs) == 1 else []
        return self.inputs.get(stage, only)


def parse_log(lines: Iterable[str]) -> BmrtLog:
    log = BmrtLog()
    stage = Stage()
    launch: dict[str, float] = {}
    for whole in lines:
        line = whole[:2000]
        if "FATAL" in line or "cmp failed" in line:
            log.fatal_lines.append(shorten(whole, 2000).rpartition("FATAL:")[2].strip())
        elif match := _CALCULATE.search(line):
            log.runs.append(Run(stage, float(match[1]) * 1000, launch))
            launch = {}
        elif match := _NET_AND_STAGE.search(line):
            stage = Stage(match[1], int(match[2]))
            if match := _LAUNCH.search(line):
                launch = {part: float(value) for part, value in match.groupdict().items() if value}
        elif match := _NET.search(line):
            stage = Stage(match[1])
        elif match := _STAGE.search(line):
            stage = Stage(stage.net, int(match[1]))
        elif match := _TENSOR.search(line):
            (log.inputs if match[1] == "Input" else log.outputs).setdefault(stage, []).append(_sizes(match[2]))
        elif match := _OUTPUT_DATA.search(line):
            if len(known := log.outputs.setdefault(stage, [])) == int(match[1]):
                known.append(_sizes(match[2]))
        elif match := _VERSION.search(line):
            log.version = match[1]
    return log


def _sizes(text: str) -> list[int]:
    return list(map(int, text.split()))
