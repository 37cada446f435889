"""The `run` step of a backend whose runtime is a Python library: times a Session in several fresh processes."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from tpu_bench.engine.child import report_progress
from tpu_bench.errors import BenchError, short_path
from tpu_bench.models import batch_in
from tpu_bench.models.feed import Feed, load_feed
from tpu_bench.models.runtime_process import Interpreter
from tpu_bench.results.paired import is_settled
from tpu_bench.results.record import STATS, Metric, Opponent, Record, save_records
from tpu_bench.results.sampling import FEWEST_PROCESSES, MOST_PROCESSES, WANTED_PROCESSES, is_enough, pooled
from tpu_bench.results.statistics import mac_utilization, with_timing
from tpu_bench.runtimes.rounds import Turn
from tpu_bench.system import machine
from tpu_bench.system.files import MIB, read_json
from tpu_bench.timing import TimeSessionArgs, kept_builds, sides
from tpu_bench.timing.disturbance import Disturbance
from tpu_bench.timing.sides import RuntimeGone, Side
from tpu_bench.timing.worker import Worker

# Of one process. Five of them give the hundred rounds that a p99 takes; a slow model stops early, and a tiny one too.
WANTED_ROUNDS, WANTED_SECONDS = 20, 0.4
MIN_ROUNDS, MAX_SECONDS = 3, 2.0
MAX_ROUNDS = 2000
_TURN_SECONDS, _TURN_ROUNDS = 0.04, 200
_BLANK = Record(STATS, "yardstick", "", "", "")


class _OldSideFailed(BenchError):
    pass


def time_session(args: TimeSessionArgs) -> None:
    against = args.against
    if against and not all(map(os.path.exists, against.values())):
        raise BenchError(f"--against: there is no {short_path(against['artifact'])}; build it there first")
    if against and read_json(against["facts"])["inputs"] != read_json(args.facts)["inputs"]:
        raise BenchError(f"--against: {short_path(against['artifact'])} takes other inputs")
    timing = _Timing(args)
    if not against and not args.session["open"].startswith("tpu_bench."):
        save_records(args.records, [timing.measure(None)])  # a plugin's Session may call what we cannot see or keep
        return
    build, digests = sides.own_build(args, timing.first, timing.feed)
    with tempfile.TemporaryDirectory(prefix=".partial.baseline-", dir=args.records.parent) as scratch:
        if against:
            record = timing.against_another_outdir()
        elif args.baseline_build and args.baseline_build != digests["id"]:
            record = timing.against_the_baseline(Path(scratch))
        else:
            record = timing.measure(None, is_unchanged=bool(args.baseline_build))
    if args.stores:
        kept_builds.keep(args.stores[0], digests["id"], build, Path(args.session["artifact"]).parent)
    save_records(args.records, [replace(record, build=digests)])


class _Timing:
    def __init__(self, args: TimeSessionArgs) -> None:
        self._args, self._side, self._graph = args, sides.own_side(args), read_json(args.facts)
        self._threads = args.session["threads"] or machine.physical_cores()
        self._disturbance, self._started = Disturbance(), time.monotonic()
        self.feed = load_feed(args.facts)  # both sides get it, whatever the old one was tried on
        self.first = self._side.start(self.feed)
        self._unused = [self.first]

    def against_another_outdir(self) -> Record:
        old = sides.other_outdirs_side(self._args, self.first.runtime)
        try:
            try:
                return self.measure(old)
            except RuntimeGone as error:
                return self.measure(sides.on_our_runtime(old, self.first.runtime, error.message))
        except _OldSideFailed as error:
            raise BenchError(f"--against: {error}") from error

    def against_the_baseline(self, scratch: Path) -> Record:
        try:
            with _blaming_the_old_side():
                old = sides.kept_side(self._args, self.first.runtime, scratch)
            return self.measure(old)
        except (_OldSideFailed, RuntimeGone) as error:
            print(f"the baseline cannot run: {error}", flush=True)
            return replace(self.measure(None), opponent=Opponent(problem=str(error)))

    def measure(self, old: Side | None, is_unchanged: bool = False) -> Record:
        args, timings, others = self._args, list[Record](), list[Record]()
        yardstick = start_yardstick(self._threads) if args.on_cpu and args.processes != 1 else None
        while not timings or not self._is_enough(timings, is_unchanged):
            with _blaming_the_old_side():
                theirs = old.start(self.feed) if old else None
            ours = self._unused.pop() if self._unused else self._side.start(self.feed)
            turns, speed = take_turns(ours, theirs, yardstick, args.time_rounds)
            timing = replace(self._row(ours.finish(args.blank), turns[0]), yardstick=speed)
            if theirs:
                with _blaming_the_old_side():
                    others.append(self._row(theirs.finish(args.blank, is_checked=False), turns[1]))
                ratios = (statistics.median(a) / statistics.median(b) for a, b in zip(*turns, strict=True))
                timing = replace(timing, against=[statistics.median(ratios)])
            timings.append(timing)
            print(
                f"process {len(timings)}: {len(timing.samples[0])} rounds, median {timing.repeats[0]:.4g} ms",
                flush=True,
            )
            report_progress(len(timings), args.processes or 0, "processes")

        result = pooled(timings)
        weights = sum(file.stat().st_size for file in kept_builds.files_of(Path(args.session["artifact"]))) / MIB
        reasons = self._disturbance.reasons(self._threads if args.on_cpu else 1)
        return replace(
            result,
            metrics={
                **result.metrics,
                "least_traffic": Metric(weights, "MiB"),
                "artifact_size": Metric(weights, "MiB"),
            },
            tools={**result.tools, **(yardstick.finish(_BLANK, is_checked=False).tools if yardstick else {})},
            disturbances=[*result.disturbances, *reasons],
            opponent=replace(old.about, may_stop_early=not args.processes) if old else None,
            against_values=_values(pooled(others)) if others else {},
        )

    def _row(self, record: Record, turns: list[list[float]]) -> Record:
        graph, rounds = self._graph, [each for turn in turns for each in turn]
        gops = record.value("gops") if record.value("gops") is not None else graph["gops"]
        mean = statistics.fmean(rounds)
        metrics = {"gops": Metric(gops, "GOP"), "mac_utilization": mac_utilization(gops, mean, self._args.peak_tops)}
        return with_timing(record, mean, rounds, batch_in(graph), metrics | {"rounds": Metric(len(rounds))})

    def _is_enough(self, timings: list[Record], is_unchanged: bool) -> bool:
        args, count, seconds = self._args, len(timings), time.monotonic() - self._started
        if args.processes:
            return count >= args.processes
        if not timings[0].against:
            has_all_it_needs = is_unchanged and count >= WANTED_PROCESSES  # no verdict depends on its precision
            return has_all_it_needs or is_enough([timing.repeats[0] for timing in timings], seconds, args.budget)
        if count >= MOST_PROCESSES or (seconds >= args.budget and count >= FEWEST_PROCESSES):
            return True
        has_a_p99 = count >= WANTED_PROCESSES or pooled(timings).value("p99") is not None
        return has_a_p99 and is_settled([timing.against[0] for timing in timings], args.threshold, args.rows)


@contextmanager
def _blaming_the_old_side() -> Iterator[None]:
    try:
        yield
    except RuntimeGone:
        raise
    except (BenchError, OSError, MemoryError) as error:
        raise _OldSideFailed(str(error)) from error


def _values(record: Record) -> dict[str, float]:
    return {
        name: metric.value
        for name, metric in record.metrics.items()
        if metric.value is not None and name not in ("power", "device_memory")
    }


def start_yardstick(threads: int) -> Worker:
    """It runs on our own NumPy, so that it is the same for all toolchains."""
    session = {"open": "tpu_bench.runtimes.yardstick:Session", "threads": threads}
    return Worker(session, Feed(), Interpreter(env={"OPENBLAS_NUM_THREADS": "1"}))


def take_turns(
    ours: Worker, theirs: Worker | None, yardstick: Worker | None, time_rounds: int | None = None
) -> tuple[list[list[list[float]]], list[float]]:
    """Return each side's rounds turn by turn, and the yardstick's median. Short turns all meet the same machine."""
    workers = [ours, theirs] if theirs else [ours]
    turns: list[list[list[float]]] = [[] for _ in workers]
    rounds: list[float] = []
    speeds: list[float] = []
    while not (len(rounds) >= time_rounds if time_rounds else _has_enough_rounds(rounds)):
        turn = Turn(_TURN_SECONDS, min(_TURN_ROUNDS, time_rounds - len(rounds)) if time_rounds else _TURN_ROUNDS)
        for worker, taken in list(zip(workers, turns, strict=True))[:: 1 if len(turns[0]) % 2 else -1]:
            with _blaming_the_old_side() if worker is theirs else nullcontext():
                taken.append(worker.take(turn))
        rounds += turns[0][-1]
        speeds += yardstick.take(Turn(1, 3)) if yardstick else []
    return turns, [statistics.median(speeds)] if speeds else []


def _has_enough_rounds(rounds: list[float]) -> bool:
    count, seconds = len(rounds), sum(rounds) / 1000
    return (
        (count >= WANTED_ROUNDS and seconds >= WANTED_SECONDS)
        or (count >= MIN_ROUNDS and seconds >= MAX_SECONDS)
        or count >= MAX_ROUNDS
    )
