"""The `run` step: times one bmodel with `bmrt_test`, or reports the compiler's estimate."""

from __future__ import annotations

import math
import shlex
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tpu_bench.backends.sophgo.bmodel import CONTEXT_BMODEL, REFERENCE_FILES, Bmodel
from tpu_bench.backends.sophgo.bmrt_log import BmrtLog, Run, parse_log
from tpu_bench.backends.sophgo.board import Finished, LocalBoard, SshBoard
from tpu_bench.backends.sophgo.profile import Profile
from tpu_bench.backends.sophgo.timing_steps import TimeBmodelArgs
from tpu_bench.backends.sophgo.toolchain import own_board
from tpu_bench.engine.causes import exit_text
from tpu_bench.engine.child import granted_device
from tpu_bench.errors import BenchError, short_path
from tpu_bench.models import batch_in
from tpu_bench.results.record import NOT_FED, SHARE, Metric, Record, save_records, shape_text
from tpu_bench.results.statistics import ddr_utilization, mac_utilization, with_timing
from tpu_bench.system import machine
from tpu_bench.system.files import MIB, read_json


def time_bmodel(args: TimeBmodelArgs) -> None:
    save_records(args.records, _timed(args))


def _timed(args: TimeBmodelArgs) -> list[Record]:
    model = args.bmodel
    record = _with_facts(args.blank, read_json(args.facts), args.copies) if args.facts else args.blank
    file, profile = model.runnable()
    if args.source == "estimate":
        if profile is None:
            raise BenchError(f"there is no compiler profile in {short_path(model.profile_folder)} to estimate from")
        return [replace(_row(record, args, profile, profile.runtime_ms, ()), repeats=())]

    record = replace(record, fed=NOT_FED) if args.facts else record
    rounds = round_count(args.time_rounds, model.batch, profile)
    if args.source == "cache":
        rows = _rows(record.noting("read from a saved log"), args, profile, _cached_log(model, args), rounds, None)
        return [replace(row, repeats=()) for row in rows]  # one log, however often it is read
    args.board = args.board or own_board()
    log, cpu_usage = _run_on_board(file, args, rounds)
    return _rows(replace(record, machine=machine.describe(args.board)), args, profile, log, rounds, cpu_usage)


def round_count(time_rounds: int | None, batch: int, profile: Profile | None) -> int:
    if time_rounds:
        return math.ceil(time_rounds / batch)
    return max(1, min(10_000, int(1200 / profile.runtime_ms)) if profile else 2000 // batch)


def _with_facts(record: Record, facts: Mapping[str, Any], copies: int) -> Record:
    shape = shape_text(sizes for _, sizes, _ in facts["inputs"])
    if record.value("gops") is None and facts["gops"]:
        record = replace(record, metrics={**record.metrics, "gops": Metric(facts["gops"] * copies, "GOP")})
    return replace(record, shape=shape)


def _run_on_board(file: Path, args: TimeBmodelArgs, rounds: int) -> tuple[BmrtLog, float | None]:
    board = SshBoard(args.board, args.env_names) if args.board else LocalBoard()
    references = [file.with_name(name) for name in REFERENCE_FILES]
    compare = args.compare and file.name == CONTEXT_BMODEL and references[1].is_file() and references[1].stat().st_size
    folder = board.place([file, *(path for path in references if compare and path.is_file())])
    program = ["bmrt_test", "--dev", granted_device()]
    log = args.log
    if compare:
        (compare_log := log.with_name(f"compare-{log.name}")).unlink(missing_ok=True)
        finished = board.run([*program, "--context", folder], compare_log)
        _checked_log(compare_log, finished, f"the reference check ({short_path(compare_log)})")
    start = log.stat().st_size if log.exists() else 0  # earlier processes of this step have written there too
    cores = ["--core_list", "0:1"] if args.copies > 1 else []
    options = [*shlex.split(args.iter_opt), str(rounds), "--bmodel", f"{folder}/{file.name}", *cores]
    finished = board.run([*program, *options], log)
    return _checked_log(log, finished, "bmrt_test", start), finished.cpu_usage


def _cached_log(model: Bmodel, args: TimeBmodelArgs) -> BmrtLog:
    timing = Path(f"{model.context}.bmrt_test{'.mp' if args.copies > 1 else ''}.log")
    if not timing.is_file():
        raise BenchError(f"--use_cache: there is no {short_path(timing)}")
    if args.compare and (comparison := Path(f"{model.context}.bmrt_test.cmp.log")).is_file():
        _checked_log(comparison, Finished(0), short_path(comparison))
    return _checked_log(timing, Finished(0), short_path(timing))


def _checked_log(file: Path, finished: Finished, what: str, start: int = 0) -> BmrtLog:
    with file.open(errors="replace") as lines:
        lines.seek(start)
        log = parse_log(lines)
    if log.fatal_lines:
        raise BenchError(f"{what} failed: {log.fatal_lines[0]}")
    if finished.code:
        raise BenchError(f"{what} failed: {exit_text(finished.code, 'bmrt_test')}")
    return log


def _rows(
    record: Record, args: TimeBmodelArgs, profile: Profile | None, log: BmrtLog, rounds: int, cpu_usage: float | None
) -> list[Record]:
    by_stage = log.runs_by_stage()
    if not by_stage or not all(run.calculate_ms for run in log.runs):
        raise BenchError("bmrt_test printed no timing")
    record = replace(record, details={**record.details, "version": log.version or "-"})
    if len(by_stage) > 1:
        # `gops` and the profile are the whole bmodel's, and cannot be shared out.
        profile = None
        metrics = {**record.metrics, "gops": Metric(None)}
        record = replace(record, metrics=metrics).noting("one of several nets or stages")
    rows = []
    for stage, runs in by_stage.items():
        shape = shape_text(log.inputs_of(stage))
        name = f"{record.name}/{stage.net}/stage{stage.number}" if len(by_stage) > 1 else record.name
        row = replace(record, name=name, shape=record.shape if record.sizes else shape or record.shape)
        samples = [run.calculate_ms for run in runs]
        milliseconds, done = statistics.fmean(samples), len(samples)
        if "calculate_times" in args.iter_opt:  # one block, with the total of all rounds
            done = _rounds_in_log(runs[0], rounds) if args.source == "cache" else rounds
            milliseconds, samples = milliseconds / done, []
            if done != rounds:
                row = row.noting(f"the log seems to hold {done} rounds, not {rounds}, so this is its launch time")
        metrics = {**record.metrics, **_launch_times(runs), "cpu_usage": Metric(cpu_usage, SHARE)}
        rows.append(
            _row(replace(row, metrics=metrics | {"rounds": Metric(done)}), args, profile, milliseconds, samples)
        )
    return rows


def _rounds_in_log(run: Run, expected: int) -> int:
    """A saved log may be of another number of rounds than we would ask for. Its launch line is their mean."""
    if not run.launch_us.get("total"):
        return expected
    apparent = max(1, round(run.calculate_ms * 1000 / run.launch_us["total"]))
    return expected if expected / 1.1 <= apparent <= expected * 1.5 else apparent


def _launch_times(runs: Sequence[Run]) -> dict[str, Metric]:
    parts = [part for part in runs[0].launch_us if all(part in run.launch_us for run in runs)]
    means = {part: statistics.fmean(run.launch_us[part] for run in runs) for part in parts}
    return {f"launch_{part}": Metric(mean / 1000, "ms") for part, mean in means.items()}


def _row(
    record: Record, args: TimeBmodelArgs, profile: Profile | None, milliseconds: float, samples: Sequence[float]
) -> Record:
    traffic = profile.traffic * args.copies if profile else None

    def utilization(prefix: str, time: float) -> dict[str, Metric]:
        return {
            f"{prefix}mac_utilization": mac_utilization(record.value("gops"), time, args.peak_tops),
            f"{prefix}ddr_utilization": ddr_utilization(traffic, time, args.bandwidth),
        }

    metrics = utilization("", milliseconds) | {"traffic": Metric(traffic and traffic / MIB, "MiB")}
    if profile and "estimated_time" in record.metrics:
        metrics |= {"estimated_time": Metric(profile.runtime_ms, "ms"), **utilization("estimated_", profile.runtime_ms)}
    batch = batch_in(read_json(args.facts)) if args.facts else record.batch
    return with_timing(record, milliseconds, samples, batch and batch * args.copies, metrics)
