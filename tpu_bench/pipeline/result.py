"""What a command came to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tpu_bench.engine.step import Outcome, Step
from tpu_bench.results.group_results import GroupResults
from tpu_bench.results.outcomes import GateResult
from tpu_bench.results.record import Record
from tpu_bench.verdict.judgements import Comparison, Judgement, Verdict


@dataclass(frozen=True, repr=False)
class Result:
    """The attributes that docs/api.md lists are public. The others serve the command line."""

    judged: Verdict
    run: str | None = None  # the id under which the history keeps it
    files: Sequence[Path] = ()
    would_run: Mapping[str, str] = field(default_factory=dict)  # with `dry_run`: each step's reason
    group: GroupResults | None = None
    steps: Mapping[str, Step] = field(default_factory=dict)  # of this invocation
    step_outcomes: Mapping[str, Outcome] = field(default_factory=dict)
    root: Path = Path()
    outdir: Path = Path()

    @property
    def verdict(self) -> str:
        """`Passed`, `Failed` or `Undecided`."""
        return self.judged.word

    @property
    def exit_code(self) -> int:
        return self.judged.exit_code

    @property
    def summary(self) -> str:
        return self.judged.summary

    @property
    def records(self) -> Sequence[Record]:
        return self.judged.records

    @property
    def outcomes(self) -> Sequence[Judgement]:
        return self.judged.judgements

    @property
    def gates(self) -> Sequence[GateResult]:
        return self.judged.gates

    @property
    def comparison(self) -> Comparison | None:
        return self.judged.comparison

    def __bool__(self) -> bool:
        """`if zoo.run():` must not let a bad night through."""
        return self.exit_code == 0

    def __repr__(self) -> str:
        return f"<Result {self.verdict}, exit code {self.exit_code}{self.summary and ': '}{self.summary}>"
