"""One stage from end to end: select, plan, write down what is owed, execute, and judge."""

from __future__ import annotations

import os
import shutil
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from tpu_bench import plan
from tpu_bench.compat.tables import case_report
from tpu_bench.engine.cache import Cache
from tpu_bench.engine.execution import this_machine
from tpu_bench.engine.forecast import forecast
from tpu_bench.engine.lock import locked_outdir
from tpu_bench.engine.needs import Hosts
from tpu_bench.engine.site import Site
from tpu_bench.errors import InputError, counted, note, warn
from tpu_bench.pipeline.accepted.acceptance_file import read_acceptances
from tpu_bench.pipeline.accepted.adoption import adopt
from tpu_bench.pipeline.alternation import aim_programs_at, aim_timings
from tpu_bench.pipeline.baselines import baseline_for, further_rows
from tpu_bench.pipeline.begin import new_run, owed_by
from tpu_bench.pipeline.cluster import check_workers, cluster_of
from tpu_bench.pipeline.execute import Executor, Stop, Supervisor, build_old_side
from tpu_bench.pipeline.kept import store_of, unneeded_builds
from tpu_bench.pipeline.listening import listening
from tpu_bench.pipeline.options import Options
from tpu_bench.pipeline.plan import Work, plan_work
from tpu_bench.pipeline.provenance import Provenance
from tpu_bench.pipeline.result import Result
from tpu_bench.pipeline.resume import rerun_of, select_failures
from tpu_bench.pipeline.save import clear_npz_files, save_tables
from tpu_bench.pipeline.sides import other_side, plan_other_side, prepared, steps_before_timings, with_old_side
from tpu_bench.report.trace import step_spans, tracing
from tpu_bench.results.group_results import GroupResults, planned_results, read_group
from tpu_bench.results.groups import RunGroup
from tpu_bench.results.history import LATEST, PREVIOUS, History
from tpu_bench.results.owed import Baseline, Owed
from tpu_bench.results.run import KEPT_STAGES, Run, RunWriter
from tpu_bench.system.files import write_json
from tpu_bench.tree.zoo import Zoo
from tpu_bench.verdict.judge import judge, judge_forecast

MOST_PASSES, MOST_SINGLE_PASSES = 2, 4  # in which doubtful rows are measured again; a single one adds just one run
_PLANNED = (
    *("timeout", "limit", "time", "board", "estimate", "cmodel", "use_cache", "parallel", "strict", "against"),
    "renew_references",
)


def run_stage(stage: str, options: Options, command: str, supervisor: Supervisor = lambda _: nullcontext()) -> Result:
    """Raises for whatever is wrong before the run begins. `command` is kept with the run."""
    options, rerun, lock = _checked(with_old_side(_checked(options))), None, None
    with ExitStack() as stack:
        if options.rerun_failed:
            # The group is read under the lock, or it might not be the newest any more.
            if (zoo := options.zoo()).outdir.is_dir() and not options.dry_run:
                lock = stack.enter_context(locked_outdir(zoo.outdir, stage))
            rerun = rerun_of(stage, options, zoo.outdir, zoo.root)
            options = _checked(rerun.options)
        zoo = (tree := options.tree()).zoo
        options = options if rerun else _with_defaults(stage, options, zoo)
        selected = select_failures(rerun, tree) if rerun else tree.select(options.selection())
        cluster = stack.enter_context(cluster_of(options))
        planning = _for_planning(options, cluster, zoo, stack)
        work = plan_work(stage, selected, planning, may_be_empty=bool(rerun or selected.shard))
        old = None
        if (other := other_side(options, zoo)) and work.plans:
            old = plan_other_side(
                other, [x.case for x in work.plans], _for_planning(other, cluster, other.zoo(), stack)
            )
            aim_programs_at(work, old.work)
        if options.renew_references and not work.keeps_references:
            warn("--renew-references has nothing to renew: no selected case has a harness such as `agreement`")
        if cluster:
            check_workers(cluster, tree, selected, work)
        owed = owed_by(work, tree, selected, rerun)
        if options.dry_run:
            reasons = forecast(list(work.steps.values()), Cache(zoo.builds, cluster), options.force)
            return Result(judge_forecast(owed.broken), would_run=reasons, steps=work.steps)

        # A rerun's group has its own copy of the baseline. A mistyped one is an error before any file is written.
        stored = rerun.results.baseline if rerun else None
        if (name := options.baseline) and name != PREVIOUS and not stored and _history(zoo).side(name).is_accepted:
            read_acceptances(zoo.acceptances)
        stack.enter_context(listening(zoo, options.events))
        lock = stack.enter_context(locked_outdir(zoo.outdir, stage)) if lock is None else lock
        run = new_run(stage, tree, selected, owed, options, command, rerun)
        if rerun and rerun.adds_nothing(run, owed):
            note("no failed case is left to run" if rerun.unsettled else f"nothing failed when `{stage}` last ran")
            return _concluded(rerun.group, zoo, options)

        group = RunGroup([*(rerun.group.runs if rerun else ()), run])
        planned = planned_results(group, owed, rerun.results if rerun else None)
        baseline = _baseline(options.baseline, stored, planned, owed, _history(zoo)) if options.baseline else None
        aim_timings(work, baseline, run.rules, _stores(options, zoo))
        writer, stop = _begin(run, owed, baseline, options), Stop()
        if stage in KEPT_STAGES:  # after `kill -9`, last night's tables must not be taken for tonight's
            save_tables(zoo.outdir, _read(group) if rerun else planned, options)

        def site_for(cache: Cache) -> AbstractContextManager[Site]:
            return cluster.site(cache, zoo.outdir) if cluster else this_machine(options.limits(), lock)

        if old and options.against_toolchain:
            if cluster:
                check_workers(cluster, old.tree, old.selected, old.work)
            cache = Cache(old.tree.zoo.builds, cluster)
            build_old_side(
                old.work, steps_before_timings(old.work), cache, site_for(cache), supervisor, stop, options.force
            )
            if cluster:
                check_workers(cluster, tree, selected, work)
        cache = Cache(zoo.builds, cluster)
        provenance = Provenance(work, cache, planning.toolchain.facts, old.toolchain if old else {})
        executor = Executor(work, options, cache, partial(site_for, cache), writer, supervisor, provenance, stop)
        _execute(executor, group, zoo.outdir)
        if cluster and (why := cluster.why_lost()):
            executor.stop(why)
        return _concluded(group, zoo, options, executor)


def _for_planning(options: Options, hosts: Hosts | None, zoo: Zoo, stack: ExitStack) -> plan.Options:
    same = {name: getattr(options, name) for name in _PLANNED}
    return plan.Options(devices=options.devices or [0], hosts=hosts or Hosts(), toolchain=prepared(zoo, stack), **same)


def _stores(options: Options, zoo: Zoo) -> list[Path]:
    """A baseline from another outdir has its builds there."""
    runs = _history(zoo).side(name).runs if (name := options.baseline) and os.path.isdir(name) else ()
    return list(dict.fromkeys(map(store_of, [zoo.outdir, *(run.folder.parent.parent for run in runs)])))


def _concluded(group: RunGroup, zoo: Zoo, options: Options, executor: Executor | None = None) -> Result:
    results, last = _read(group), group.runs[-1]
    verdict = judge([results], group.label, stopped_by=executor.stop.cause if executor else None)
    if options.report:
        write_json(options.report, case_report(results, verdict))
    files, is_kept = save_tables(zoo.outdir, results, options), last.stage in KEPT_STAGES
    result = Result(verdict, last.id if is_kept else None, files, group=results, root=zoo.root, outdir=zoo.outdir)
    if not executor:
        return result
    adopt(results, verdict, _history(zoo))
    for file in unneeded_builds(_history(zoo), results.baseline) if last.stage == "run" else ():
        file.unlink()
    if options.clear_if_success:
        clear_npz_files(zoo.outdir, results, executor.cache)
    files += [last.folder] if is_kept else []
    return replace(result, steps=executor.work.steps, step_outcomes=executor.outcomes)


def _history(zoo: Zoo) -> History:
    return History(lambda: zoo.outdir, lambda: zoo.acceptances)


def _with_defaults(stage: str, options: Options, zoo: Zoo) -> Options:
    has_its_own = options.baseline or options.against or options.no_baseline or stage not in KEPT_STAGES
    strict = options.strict or (zoo.strict and not options.no_strict)
    return _checked(replace(options, baseline=options.baseline if has_its_own else zoo.baseline, strict=strict))


def _checked(options: Options) -> Options:
    if sum([options.estimate, options.use_cache, bool(options.board)]) > 1:
        raise InputError("give only one of --board, --estimate and --use-cache")
    if options.against and (options.baseline or options.estimate or options.use_cache):
        raise InputError(
            "--against times both builds now, so it goes with none of --baseline, --estimate and --use-cache"
        )
    if (options.baseline and options.no_baseline) or (options.strict and options.no_strict):
        raise InputError("--no-baseline and --no-strict do not go with --baseline and --strict")
    if options.group and not (options.shard or options.rerun_failed):
        raise InputError("--group goes with --shard")
    if (baseline := options.baseline) is None:
        return options
    if not baseline.strip():
        raise InputError("--baseline is empty")
    return replace(options, baseline=PREVIOUS if baseline == LATEST else baseline)


def _baseline(name: str, stored: Baseline | None, new: GroupResults, owed: Owed, history: History) -> Baseline:
    if stored:
        return further_rows(stored, new, owed.cases, name, history)
    old = None if name == PREVIOUS else history.side(name)
    return msgspec.structs.replace(baseline_for(new, old, history), is_stored=True)


def _begin(run: Run, owed: Owed, baseline: Baseline | None, options: Options) -> RunWriter:
    if options.report:
        options.report.unlink(missing_ok=True)  # after `kill -9`, last night's must not be taken for tonight's
    if run.stage not in KEPT_STAGES and not run.continues:
        shutil.rmtree(run.folder.parent, ignore_errors=True)
    return RunWriter(run, owed, baseline)


def _execute(executor: Executor, group: RunGroup, outdir: Path) -> None:
    work, run = executor.work, executor.writer.run
    if work.broken and executor.options.exit_on_error:
        executor.stop("stopped by --exit-on-error")
    with tracing(outdir / "logs" / f"{work.stage}.trace.json", work.stage) if work.steps else nullcontext():
        executor.run_all()
        for done in range(MOST_SINGLE_PASSES if run.compared_with else 0):
            if executor.is_cut_short or not (steps := _doubtful_steps(_read(group), work, done)):
                break
            note(f"timing {counted(len(steps), 'row')} again, which may have got slower")
            executor.time_again(steps)
    if not executor.is_cut_short:
        stages = ("build", work.stage) if work.steps and work.stage in KEPT_STAGES else ()
        spans = {stage: step_spans(outdir / "logs" / f"{stage}.trace.json") for stage in stages}
        executor.writer.finish({stage: each for stage, each in spans.items() if each})


def _doubtful_steps(results: GroupResults, work: Work, passes: int) -> list[str]:
    wanting = (each for each in judge([results]).judgements if each.needs_samples)
    doubtful = {id(x.row) for x in wanting if passes < MOST_PASSES or not getattr(x.detail, "interval", None)}
    failed = {name for case in results.cases for name, step in case.steps.items() if step.failed}
    rows = (x for case in results.cases for x in case.rows.values() if not x.is_dropped and x.owed.step not in failed)
    return [x.owed.step for x in rows if x.owed.step in work.steps and not doubtful.isdisjoint(map(id, x.records))]


def _read(group: RunGroup) -> GroupResults:
    """A stage is judged from its files, as `report` judges it later. Only `report` can miss the other shards."""
    results = read_group(group)
    return replace(results, rules=replace(results.rules, partial=bool(results.missing_shards)))
