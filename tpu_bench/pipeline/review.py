"""Judges runs that are kept: `compare` and `report`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tpu_bench.errors import InputError, suggestion, warn
from tpu_bench.pipeline.baselines import baseline_for
from tpu_bench.pipeline.options import RULES, Options
from tpu_bench.pipeline.result import Result
from tpu_bench.report.findings import Findings
from tpu_bench.results.group_results import GroupResults, joined_baseline, read_group
from tpu_bench.results.groups import RunGroup, grouped
from tpu_bench.results.history import LATEST, PREVIOUS, History, Side
from tpu_bench.results.outcomes import VANISHED, Change
from tpu_bench.results.owed import Baseline
from tpu_bench.results.record import STATS, Record
from tpu_bench.results.scope import CaseTarget, Scope
from tpu_bench.verdict.judge import judge, with_other_runs
from tpu_bench.verdict.judgements import SHARD, Judgement


def compare(old_name: str | None, new_names: Sequence[str], options: Options) -> Result:
    history = options.history()
    if options.across_targets and not new_names:
        old_name, new_names = old_name or LATEST, [old_name or LATEST]
    old = None if (old_name or PREVIOUS) == PREVIOUS else history.side(str(old_name))
    new = history.joined(new_names or [LATEST])
    if old and old.runs and not options.across_targets and {x.id for x in new.runs} <= {x.id for x in old.runs}:
        warn(f"{old.label} holds {new.label}, so that is compared with itself")
    groups = _against(old, new.read(), history, options)
    problem = groups[0].baseline.problem if len(groups) == 1 and groups[0].baseline else ""
    if problem and not judge([replace(groups[0], baseline=None)]).exit_code:
        raise InputError(problem)

    olds, news, label = list(options.target), list(options.target), new.label
    old_rows = [row for each in groups if each.baseline for row in each.baseline.rows]
    new_rows = [row for each in groups for row in each.records]
    if options.across_targets:
        theirs = _targets(old_rows)
        if len(both := olds or (theirs if len(theirs) > 1 or old == new else theirs + _targets(new_rows))) != 2:
            raise InputError(f"--across-targets takes two, and there is {', '.join(both)}; give --target OLD,NEW")
        olds, news, label = both[:1], both[1:], f"{both[1]} in {new.label}"
    for side, rows, targets in ((old.label if old else PREVIOUS, old_rows, olds), (new.label, new_rows, news)):
        if targets and not _on(targets, rows):
            raise InputError(f"{side} has no row for {targets[0]}{suggestion(targets[0], _targets(rows), cutoff=0)}")
    for group in groups if olds else ():
        assert group.baseline
        group.baseline.rows = _on(olds, group.baseline.rows)
        group.baseline.label = (
            f"{olds[0]} in {group.baseline.label}" if options.across_targets else group.baseline.label
        )
    verdict = judge(groups, label, targets={target.lower() for target in news}, is_review=True)
    assert verdict.comparison
    # `compare` lists a missing shard among its changes.
    shards = [x for x in verdict.judgements if x.kind == SHARD and x.exit_code]
    lost = [Change(x.subject, VANISHED, STATS, note=f"in {label}, {x.reason}", fails=True) for x in shards]
    comparison = replace(verdict.comparison, changes=[*lost, *verdict.comparison.changes], exit_code=verdict.exit_code)
    return Result(replace(verdict, comparison=comparison))


def report(names: Sequence[str], options: Options, history: History) -> Findings:
    side = history.joined(names) if names else history.newest_of_each_stage()
    groups = side.read()
    if options.baseline:
        old = None if options.baseline == PREVIOUS else history.side(options.baseline)
        groups = _against(old, groups, history, options)
    else:
        groups = [_as_it_was_compared(group, history, options) for group in groups]
    own = {run.id for run in side.runs}
    others = [
        judgement
        for group, failures in standing_failures(grouped(history.around(side.runs)), options, leaving=own)
        for judgement in failures
    ]
    verdict = with_other_runs(judge(groups, side.label, is_review=True), others, side.is_outdir)
    return Findings(side.label, groups, verdict, history)


def standing_failures(
    groups: Sequence[RunGroup], options: Options, leaving: set[str]
) -> Iterator[tuple[RunGroup, list[Judgement]]]:
    """Yield what fails in the newest result of some case and target, except in the runs that `leaving` names."""
    alike: dict[object, list[RunGroup]] = {}
    for group in groups:  # with --mlir, the same names stand for other cases
        alike.setdefault((group.stage, "mlir" in group.runs[0].options), []).append(group)
    for own in alike.values():
        later: list[Scope] = []
        seen: set[CaseTarget] = set()
        for group in reversed(own):
            # An empty name stands for the cases that have left the zoo, and for all of a run that cannot be opened.
            pairs = group.scope.case_target_pairs | {("", target.lower()) for target in group.scope.targets or [""]}
            newest = {pair for pair in pairs - seen if not any(scope.covers(*pair) for scope in later)}
            may_lose_cases = group.runs[-1].damage or any(run.compared_with for run in group.runs)
            if any(case or may_lose_cases for case, _ in newest) and leaving.isdisjoint(run.id for run in group.runs):
                judgements = judge([_with_rules(read_group(group), options)]).judgements
                failing = (x._replace(other_run=group.label) for x in judgements if x.exit_code)
                yield group, list(_not_replaced(failing, later, group))
            seen |= group.scope.case_target_pairs
            later.append(group.scope)


def _not_replaced(failing: Iterator[Judgement], later: Sequence[Scope], group: RunGroup) -> Iterator[Judgement]:
    for judgement in failing:
        cases = [x for x in judgement.cases if not any(scope.covers(x.name, x.target, x.config) for scope in later)]
        if cases or group.runs[-1].damage:
            yield judgement._replace(cases=tuple(cases))


def _with_rules(group: GroupResults, options: Options) -> GroupResults:
    """--strict and --partial add to the rules that a group was run with."""
    rules = replace(group.rules, strict=group.rules.strict or options.strict, partial=options.partial)
    return replace(group, rules=rules)


def _against(
    old: Side | None, groups: Sequence[GroupResults], history: History, options: Options
) -> list[GroupResults]:
    """Give each group the baseline and the rules that the options name. `old` is None for `previous`."""
    compared = []
    for group in groups:
        baseline = baseline_for(group, old, history, any_target=options.across_targets)
        # A row that another of the groups owes has not vanished from this one, and lies outside no selection.
        if others := [x for x in groups if x is not group and x.stage == group.stage and not options.across_targets]:
            cases = {pair for each in others for pair in each.owed_keys} - group.owed_keys.keys()
            keys = {row.key for each in others if each.settings != group.settings for row in each.records}
            keys -= {row.key for row in group.records}
            baseline.rows = [x for x in baseline.rows if (x.case, x.target.lower()) not in cases and x.key not in keys]
            baseline.outside = 0
        rules = replace(options.rules(), strict=options.strict or group.rules.strict)
        compared.append(replace(group, baseline=baseline, rules=rules))
    return compared


def _as_it_was_compared(group: GroupResults, history: History, options: Options) -> GroupResults:
    """A group that was compared with nothing is compared with `previous`, if there is such a run."""
    if not group.baseline_label:
        (anew,) = _against(None, [group], history, options) if group.runs else [group]
        return anew if anew.baseline and anew.baseline.rows else _with_rules(group, options)
    is_given = any(getattr(options, name) not in (None, (), False) for name in RULES)
    if is_given and options.rules().of_comparison != group.rules.of_comparison:
        raise InputError(
            f"this run was compared with {group.baseline_label} by other rules; give --baseline to compare it anew"
        )
    shards = [run for run in group.runs if run.shard]
    compared = {each for run in group.runs if run.compared_with for each in (run.id, *run.continues)}
    for run in shards if len(shards) > 1 else ():
        if run.id not in compared and run.trend():
            raise InputError(
                f"{run.id} was not compared with {group.baseline_label} as the others were; give --baseline"
            )
    # A shard saw only its own outdir's history, and its cases may have been in another shard last time.
    if len(shards) > 1 and all(run.compared_with == PREVIOUS for run in shards):
        parts = [group.baseline or Baseline(PREVIOUS, problem="none"), baseline_for(group, None, history)]
        group = replace(group, baseline=joined_baseline(parts)) if not parts[1].problem else group
    return _with_rules(group, options)


def _targets(rows: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(row.target for row in rows if row.target != "N/A"))


def _on(targets: Sequence[str], rows: Sequence[Record]) -> list[Record]:
    """tpu-perf's tables name no target."""
    return [row for row in rows if row.target.lower() in ("", *map(str.lower, targets))]
