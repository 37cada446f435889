"""What `run` and `precision` do with their rows: gates, a baseline, and the history."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tpu_bench.cli import flags, values
from tpu_bench.errors import InputError, log, note, short_path, warn
from tpu_bench.report.verdicts import comparison_text, gate_lines
from tpu_bench.results.comparison import NEW, Comparison, compare, compare_alternated
from tpu_bench.results.gates import MISSED, Verdict
from tpu_bench.results.history import Run
from tpu_bench.results.lookup import LATEST, PREVIOUS, History
from tpu_bench.results.record import OK, Record
from tpu_bench.results.sides import Side
from tpu_bench.stages.gating import judge_cases
from tpu_bench.stages.keeping import begin_run, keep
from tpu_bench.stages.work import Work, WorkResult
from tpu_bench.tree import BuildTree, Case, Selected


def add_judging_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("history")
    group.add_argument("--tag", type=values.tag, action="append", default=[], help="label this run; may be repeated")
    group.add_argument(
        "--baseline", metavar="OLD", help="compare with a run, a tag, `previous`, a folder or a stats.csv"
    )
    flags.add_comparison_flags(group.add_argument)


class Judgement:
    def __init__(self, tree: BuildTree, selected: Selected, work: Work, args: argparse.Namespace) -> None:
        """A baseline that is mistyped is an error now, and not after a night's work."""
        run = begin_run(tree, selected, work, args.tag, args.rerun_failed)
        self._rules, self._against = flags.rules_from(args), getattr(args, "against", None)
        baseline = PREVIOUS if args.baseline == LATEST else args.baseline
        self._baseline: Side | None = None
        self._problem: InputError | None = None
        self.comparison: Comparison | None = None
        self._compared: WorkResult | None = None
        self.gates: list[Verdict] = []
        self._history = History(lambda: run.folder.parent.parent)
        if run.completes and baseline is None and not self._against:
            baseline = self._inherit_baseline(run)
        # A first night has no previous one, and still has to measure.
        self._takes_previous = baseline == PREVIOUS
        if baseline is not None and not self._takes_previous:
            self._baseline = side = self._history.side(baseline)
            if run.completes and any(each.started == run.completes for each in side.runs):  # they share a tag
                self._baseline = Side.of(side.label, [each for each in side.runs if each.started < run.completes])
            baseline = os.path.abspath(baseline) if os.path.exists(baseline) else baseline
        self.run = replace(run, about={**run.about, "baseline": baseline}) if baseline else run

    def _inherit_baseline(self, rerun: Run) -> str | None:
        """Otherwise a case that got worse would pass for being run again."""
        earlier = [run for run in self._history.runs if run.stage == rerun.stage][-1]
        baseline, comparison = earlier.about.get("baseline"), earlier.part("verdicts")["comparison"]
        if not baseline or not (comparison or earlier.interrupted):
            return None
        note(f"comparing with {short_path(baseline)}, as the last `{rerun.stage}` did")
        self._rules = Comparison.from_json(comparison).rules if comparison else self._rules
        return str(baseline)

    def suspects(self, result: WorkResult) -> Sequence[Record]:
        """Return the rows that more samples could settle."""
        self._compare(result)
        return self.comparison.suspects if self.comparison and not result.was_cut_short else ()

    def _compare(self, result: WorkResult) -> None:
        if result is self._compared:
            return
        self._compared, new = result, Side(self.run.id, result.rows, [self.run])
        try:
            if self._against:
                self.comparison = compare_alternated(short_path(self._against), new, self._rules)
            elif baseline := self._history.before(new) if self._takes_previous else self._baseline:
                self.comparison = compare(baseline, new, self._rules)
        except InputError as error:
            self._problem = error if result.rows else None  # a shard may be empty

    def conclude(self, result: WorkResult) -> None:
        if result.was_cut_short:
            self.comparison = None
        else:
            self._compare(result)
            cases = [(case.case, case.records) for case in result.cases if not (case.failed and case.passed)]
            self.gates = judge_cases(self.run.stage, cases, is_shard=bool(self.run.shard))
        if not result.signal or any(record.status == OK for record in result.records):
            keep(self.run, result, **self.to_json())

    def failed_cases(self, result: WorkResult) -> list[Case]:
        """A gate that matches no row is no one case's, so it counts against them all."""
        rows = {gate.row for gate in self.gates if gate.outcome == MISSED}
        is_anyones = rows - {record.label for record in result.records}
        rows |= (
            {change.row for change in self.comparison.changes if self.comparison.fails(change)}
            if self.comparison
            else set()
        )
        return [each.case for each in result.cases if is_anyones or any(row.label in rows for row in each.records)]

    def to_json(self) -> dict[str, Any]:
        return {
            "gates": [gate.to_json() for gate in self.gates],
            "comparison": self.comparison and self.comparison.to_json(),
        }

    def print_comparison(self) -> None:
        if self.comparison and self.comparison.changes:
            print(f"\n{comparison_text(self.comparison)}", flush=True)

    def print_failures(self) -> None:
        for line in gate_lines(self.gates):
            print(line, file=sys.stderr)
        if self.run.shard and self._takes_previous and self.comparison and self.comparison.counts[NEW]:
            warn("a case that is new here may have been in another shard; `report` of all shards compares it")
        if self._problem:
            log.error("%s", InputError(f"cannot compare: {self._problem}").diagnostic())

    @property
    def exit_code(self) -> int:
        if any(gate.outcome == MISSED for gate in self.gates):
            return 1
        if self.run.shard and self.comparison and self.comparison.counts.keys() <= {NEW}:
            return 0  # its cases may all be new, while other shards have something to compare
        return 2 if self._problem else self.comparison.exit_code if self.comparison else 0
