"""The `run` step: times one bmodel with `bmrt_test`, or reports the compiler's estimate."""

from __future__ import annotations

import math
import shlex
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tpu_bench.backends.sophgo.bmodel import CONTEXT_BMODEL, REFERENCE_FILES, Bmodel
from tpu_bench.backends.sophgo.bmrt_log import BmrtLog, Run, parse_log
from tpu_bench.backends.sophgo.board import Finished, LocalBoard, SshBoard
from tpu_bench.backends.sophgo.profile import Profile
from tpu_bench.backends.sophgo.toolchain import own_board
from tpu_bench.engine.causes import exit_text
from tpu_bench.engine.child import granted_device
from tpu_bench.errors import BenchError, short_path
from tpu_bench.results.record import SHARE, Metric, Record, save_records, shape_text
from tpu_bench.results.statistics import ddr_utilization, mac_utilization, with_timing
from tpu_bench.system import machine
from tpu_bench.system.files import MIB, read_json


@dataclass(frozen=True)
class Job:
    """Everything that planning knows about one timing."""

    log: str
    peak_tops: float | None
    bandwidth: float | None
    iter_opt: str
    time_rounds: int | None
    compare: bool
    copies: int  # 2 when a copy runs on each core
    source: str  # "board", "cache" or "estimate"
    board: str | None
    env_names: Sequence[str]
    facts: str | None  # a portable case's graph.json


def time_bmodel(blank: Mapping[str, Any], bmodel: Mapping[str, Any], job: Mapping[str, Any], records: str) -> None:
    model, work, record = Bmodel(**bmodel), Job(**job), Record.from_json(blank)
    if work.facts:
        record = _with_facts(record, read_json(work.facts), work.copies)
    file, profile = model.runnable()
    if work.source == "estimate":
        if profile is None:
            raise BenchError(f"there is no compiler profile in {short_path(model.profile_folder)} to estimate from")
        save_records(records, [replace(_row(record, work, profile, profile.runtime_ms, ()), repeats=())])
        return

    rounds = round_count(work.time_rounds, model.batch, profile)
    if work.source == "cache":
        log, cpu_usage = _cached_log(model, work), None
        record = record.noting("read from a saved log")
    else:
        work = replace(work, board=work.board or own_board())
        log, cpu_usage = _run_on_board(file, work, rounds)
        record = replace(record, machine=machine.describe(work.board))
    record = replace(record, details={**record.details, "version": log.version or "-"})
    rows = _rows(record, work, profile, log, rounds, cpu_usage)
    save_records(
        records, [replace(row, repeats=()) if work.source == "cache" else row for row in rows]
    )  # one log, however often it is read


def round_count(time_rounds: int | None, batch: int, profile: Profile | None) -> int:
    if time_rounds:
        return math.ceil(time_rounds / batch)
    return max(1, min(10_000, int(1200 / profile.runtime_ms)) if profile else 2000 // batch)


def _with_facts(record: Record, facts: Mapping[str, Any], copies: int) -> Record:
    shape = shape_text(sizes for _, sizes, _ in facts["inputs"])
    if record.value("gops") is None and facts["gops"]:
        record = replace(record, metrics={**record.metrics, "gops": Metric(facts["gops"] * copies, "GOP")})
    return replace(record, shape=shape)


def _run_on_board(file: Path, job: Job, rounds: int) -> tuple[BmrtLog, float | None]:
    board = SshBoard(job.board, job.env_names) if job.board else LocalBoard()
    references = [file.with_name(name) for name in REFERENCE_FILES]
    compare = job.compare and file.name == CONTEXT_BMODEL and references[1].is_file() and references[1].stat().st_size
    folder = board.place([file, *(path for path in references if compare and path.is_file())])
    program = ["bmrt_test", "--dev", granted_device()]
    log = Path(job.log)
    if compare:
        (compare_log := log.with_name(f"compare-{log.name}")).unlink(missing_ok=True)
        finished = board.run([*program, "--context", folder], compare_log)
        _checked(compare_log, finished, f"the reference check ({short_path(compare_log)})")
    start = log.stat().st_size if log.exists() else 0  # earlier processes of this step have written there too
    cores = ["--core_list", "0:1"] if job.copies > 1 else []
    finished = board.run(
        [*program, *shlex.split(job.iter_opt), str(rounds), "--bmodel", f"{folder}/{file.name}", *cores], log
    )
    return _checked(log, finished, "bmrt_test", start), finished.cpu_usage


def _cached_log(model: Bmodel, job: Job) -> BmrtLog:
    timing = Path(f"{model.context}.bmrt_test{'.mp' if job.copies > 1 else ''}.log")
    if not timing.is_file():
        raise BenchError(f"--use_cache: there is no {short_path(timing)}")
    if job.compare and (comparison := Path(f"{model.context}.bmrt_test.cmp.log")).is_file():
        _checked(comparison, Finished(0), short_path(comparison))
    return _checked(timing, Finished(0), short_path(timing))


def _checked(file: Path, finished: Finished, what: str, start: int = 0) -> BmrtLog:
    with file.open(errors="replace") as lines:
        lines.seek(start)
        log = parse_log(lines)
    if log.fatal_lines:
        raise BenchError(f"{what} failed: {log.fatal_lines[0]}")
    if finished.code:
        raise BenchError(f"{what} failed: {exit_text(finished.code, 'bmrt_test')}")
    return log


def _rows(
    record: Record, job: Job, profile: Profile | None, log: BmrtLog, rounds: int, cpu_usage: float | None
) -> list[Record]:
    by_stage = log.runs_by_stage()
    if not by_stage or not all(run.calculate_ms for run in log.runs):
        raise BenchError("bmrt_test printed no timing")
    if len(by_stage) > 1:
        # `gops` and the profile are the whole bmodel's, and cannot be shared out.
        profile = None
        record = replace(record, metrics={**record.metrics, "gops": Metric(None)}).noting(
            "one of several nets or stages"
        )
    rows = []
    for stage, runs in by_stage.items():
        shape = shape_text(log.inputs_of(stage))
        name = f"{record.name}/{stage.net}/stage{stage.number}" if len(by_stage) > 1 else record.name
        row = replace(record, name=name, shape=shape or record.shape)
        samples = [run.calculate_ms for run in runs]
        milliseconds, done = statistics.fmean(samples), len(samples)
        if "calculate_times" in job.iter_opt:  # one block, with the total of all rounds
            done = _rounds_behind(runs[0], rounds) if job.source == "cache" else rounds
            milliseconds, samples = milliseconds / done, []
            if done != rounds:
                row = row.noting(f"the log seems to hold {done} rounds, not {rounds}, so this is its launch time")
        metrics = {
            **record.metrics,
            **_launch_times(runs),
            "cpu_usage": Metric(cpu_usage, SHARE),
            "rounds": Metric(done),
        }
        rows.append(
            _row(
                replace(row, metrics=metrics),
                job,
                profile,
                milliseconds,
                samples,
            )
        )
    return rows


def _rounds_behind(run: Run, expected: int) -> int:
    """A saved log may be of another number of rounds than we would ask for. Its launch line is their mean."""
    if not run.launch_us.get("total"):
        return expected
    apparent = max(1, round(run.calculate_ms * 1000 / run.launch_us["total"]))
    return expected if expected / 1.1 <= apparent <= expected * 1.5 else apparent


def _launch_times(runs: Sequence[Run]) -> dict[str, Metric]:
    parts = [part for part in runs[0].launch_us if all(part in run.launch_us for run in runs)]
    return {
        f"launch_{part}": Metric(statistics.fmean(run.launch_us[part] for run in runs) / 1000, "ms") for part in parts
    }


def _row(record: Record, job: Job, profile: Profile | None, milliseconds: float, samples: Sequence[float]) -> Record:
    traffic = profile.traffic * job.copies if profile else None

    def utilization(prefix: str, time: float) -> dict[str, Metric]:
        return {
            f"{prefix}mac_utilization": mac_utilization(record.value("gops"), time, job.peak_tops),
            f"{prefix}ddr_utilization": ddr_utilization(traffic, time, job.bandwidth),
        }

    metrics = utilization("", milliseconds) | {"traffic": Metric(traffic and traffic / MIB, "MiB")}
    if profile and "estimated_time" in record.metrics:
        metrics |= {"estimated_time": Metric(profile.runtime_ms, "ms"), **utilization("estimated_", profile.runtime_ms)}
    return with_timing(record, milliseconds, samples, record.batch and record.batch * job.copies, metrics)
