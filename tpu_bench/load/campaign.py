"""A whole load test: each level of a list, or the search for the highest one that meets the SLOs."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tpu_bench.errors import InputError
from tpu_bench.load.generator import Progress
from tpu_bench.load.prompts import prompts_of, token_counter
from tpu_bench.load.server import serving
from tpu_bench.load.shapes import MAX_REQUESTS, Level, level_at, levels_of
from tpu_bench.load.summary import output_of
from tpu_bench.load.workers import apply_with_workers
from tpu_bench.system.files import atomic_write
from tpu_bench.system.redaction import redact

Summary = Mapping[str, Any]
_RESOLUTION = 1.1  # the search ends when the load that fails is no more than this above the one that holds


@dataclass
class Campaign:
    settings: Mapping[str, Any]
    file_of: Callable[[Level], Path]
    report: Callable[[Level, Progress], None]
    summaries: list[Summary] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    best: tuple[float, Summary] | None = None  # of a search
    signal: int | None = None

    @property
    def is_search(self) -> bool:
        return "search_up_to" in self.settings["load_options"]

    @property
    def reached_its_limit(self) -> bool:
        return bool(self.best and self.best[0] >= self.settings["load_options"]["search_up_to"])

    def run(self) -> None:
        """Check all input before the first request, then run each level."""
        options = self.settings["load_options"]
        levels = levels_of(options)
        prompts_of(self.settings)
        self.file_of(levels[0])
        if "tokenizer" in self.settings:
            token_counter(self.settings["tokenizer"])
        if self.is_search and "rate" in options and options["search_up_to"] * options["duration"] > MAX_REQUESTS:
            raise InputError(f"`search_up_to` passes the limit of {MAX_REQUESTS:,} requests")
        with serving(self.settings) as self.settings:
            for level in self._search(options) if self.is_search else levels:
                self._apply(level)
                if self.signal:
                    break

    def _search(self, options: Mapping[str, Any]) -> Iterator[Level]:
        """Double the load until it misses the SLOs, then bisect."""
        amount, most, failing = (options.get("concurrency") or options["rate"])[0], options["search_up_to"], None
        while True:
            yield level_at(amount, options)
            if not (summary := self.summaries[-1])["valid"]:
                return
            self.best, failing = ((amount, summary), failing) if summary["slo_met"] else (self.best, amount)
            if not self.best or (failing and failing <= self.best[0] * _RESOLUTION):
                return
            amount = (self.best[0] + failing) / 2 if failing else min(2 * amount, most)
            if (amount := int(amount) if "concurrency" in options else float(f"{amount:.4g}")) <= self.best[0]:
                return

    def _apply(self, level: Level) -> None:
        # Made-up prompts must not repeat from level to level, or a cache would serve them.
        first = len(self.summaries) * MAX_REQUESTS * ("synthetic" in self.settings["dataset"])
        settings = {**self.settings, "first_prompt": first}
        applied = apply_with_workers(settings, level, lambda progress: self.report(level, progress))
        self.signal = applied.signal
        if self.signal and not applied.replies:
            return
        output = output_of(self.settings, level, applied)
        file = self.file_of(level)
        if file in self.files:  # its name does not tell the levels apart
            file = file.with_stem(f"{file.stem}-{level.name}")
        with atomic_write(file) as partial, partial.open("w") as text:
            results = (json.dumps(result, allow_nan=False) for result in output.pop("results"))
            text.write('{"results": [')
            text.writelines(f"{',' * bool(index)}\n{line}" for index, line in enumerate(results))
            text.write(f"\n],{redact(json.dumps(output, indent=1, default=str))[1:]}\n")
        self.summaries.append(output["summary"])
        self.files.append(file)

    def problems(self) -> Iterator[str]:
        """Yield each reason for exit code 1."""
        for summary in self.summaries:
            if not summary["valid"]:
                yield f"{summary['load']} is invalid: {summary['invalid_reason']}"
            elif summary["total_failures"] == summary["total_requests"] and not (self.best or summary["interrupted"]):
                yield f"{summary['load']}: no request succeeded: {next(iter(summary['errors']), 'none was sent')}"
        if self.is_search and not self.best and not self.signal:
            yield "not even the lowest load meets the SLOs; start the search lower"
