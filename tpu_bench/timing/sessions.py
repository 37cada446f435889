"""The `run` step of a backend whose runtime is a Python library: times a Session in several fresh processes."""

from __future__ import annotations

import os
import statistics
import time
from dataclasses import replace
from pathlib import Path

from tpu_bench.engine.child import report_progress
from tpu_bench.errors import BenchError, short_path
from tpu_bench.models import batch_in
from tpu_bench.results.record import Metric, Record, save_records
from tpu_bench.results.sampling import is_enough, pooled
from tpu_bench.results.statistics import mac_utilization, with_timing
from tpu_bench.system import machine
from tpu_bench.system.files import MIB, read_json
from tpu_bench.timing import TimeSessionArgs
from tpu_bench.timing.disturbance import Disturbance
from tpu_bench.timing.worker import Turn, Worker

# Of one process. Five of them give the hundred rounds that a p99 takes; a slow model stops early, and a tiny one too.
WANTED_ROUNDS, WANTED_SECONDS = 20, 0.4
MIN_ROUNDS, MAX_SECONDS = 3, 2.0
MAX_ROUNDS = 2000
_TURN_SECONDS, _TURN_ROUNDS = 0.04, 200


def time_session(args: TimeSessionArgs) -> None:
    record, against, processes, graph = args.blank, args.against, args.processes, read_json(args.facts)
    session = {**args.session, "threads": args.session["threads"] or machine.physical_cores()}
    if against and not all(map(os.path.exists, against.values())):
        raise BenchError(f"--against: there is no {short_path(against['artifact'])}; build it there first")
    if against and read_json(against["facts"])["inputs"] != graph["inputs"]:
        raise BenchError(f"--against: {short_path(against['artifact'])} takes other inputs")
    gops = record.value("gops") if record.value("gops") is not None else graph["gops"]

    artifact = Path(session["artifact"])
    weights = sum(file.stat().st_size for file in artifact.parent.glob(f"{artifact.stem}.*"))
    builds = [session, *([{**session, "artifact": against["artifact"]}] if against else [])]

    disturbance, started = Disturbance(), time.monotonic()
    yardstick = start_yardstick(record, session["threads"]) if args.on_cpu and processes != 1 else None
    timings: list[Record] = []
    while not timings or not _is_enough(timings, processes, time.monotonic() - started, args.budget):
        # Both builds get our feed, whatever the other one was tried on.
        workers = [Worker(record, build, args.facts, is_checked=build is session) for build in builds]
        timing = time_process(workers, yardstick, args.time_rounds)
        (rounds,) = timing.samples
        mean = statistics.fmean(rounds)
        metrics = {
            "gops": Metric(gops, "GOP"),
            "mac_utilization": mac_utilization(gops, mean, args.peak_tops),
            "rounds": Metric(len(rounds)),
            "least_traffic": Metric(weights / MIB, "MiB"),
        }
        timings.append(with_timing(timing, mean, rounds, batch_in(graph), metrics))
        print(f"process {len(timings)}: {len(rounds)} rounds, median {statistics.median(rounds):.4g} ms", flush=True)
        report_progress(len(timings), processes or 0, "processes")

    result = pooled(timings)
    tools = {**result.tools, **(yardstick.finish().tools if yardstick else {})}
    reasons = disturbance.reasons(session["threads"] if args.on_cpu else 1)
    save_records(args.records, [replace(result, tools=tools, disturbances=[*result.disturbances, *reasons])])


def _is_enough(timings: list[Record], processes: int | None, seconds: float, budget: float) -> bool:
    if processes:
        return len(timings) >= processes
    return is_enough([(timing.against or timing.repeats)[0] for timing in timings], seconds, budget)


def start_yardstick(record: Record, threads: int) -> Worker:
    session = {"open": "tpu_bench.timing.yardstick:Session", "threads": threads}
    return Worker(record, session, None, env={"OPENBLAS_NUM_THREADS": "1"}, is_checked=False)


def time_process(builds: list[Worker], yardstick: Worker | None, time_rounds: int | None = None) -> Record:
    """The builds and the yardstick take short turns, so that all of them meet the same machine."""
    turns: list[list[list[float]]] = [[] for _ in builds]
    rounds: list[float] = []
    yardstick_rounds: list[float] = []
    while not (len(rounds) >= time_rounds if time_rounds else _has_enough_rounds(rounds)):
        turn = Turn(_TURN_SECONDS, min(_TURN_ROUNDS, time_rounds - len(rounds)) if time_rounds else _TURN_ROUNDS)
        for worker, taken in list(zip(builds, turns, strict=True))[:: 1 if len(turns[0]) % 2 else -1]:
            taken.append(worker.take(turn))
        rounds += turns[0][-1]
        yardstick_rounds += yardstick.take(Turn(1, 3)) if yardstick else []
    record, *_ = [worker.finish() for worker in builds]
    pairs = zip(*turns, strict=True) if len(builds) > 1 else ()
    ratios = [statistics.median(ours) / statistics.median(theirs) for ours, theirs in pairs]
    speed, against = ([statistics.median(values)] if values else [] for values in (yardstick_rounds, ratios))
    return replace(record, samples=[rounds], yardstick=speed, against=against)


def _has_enough_rounds(rounds: list[float]) -> bool:
    count, seconds = len(rounds), sum(rounds) / 1000
    return (
        (count >= WANTED_ROUNDS and seconds >= WANTED_SECONDS)
        or (count >= MIN_ROUNDS and seconds >= MAX_SECONDS)
        or count >= MAX_ROUNDS
    )
