"""`compare` and `report` on a made-up year of runs of 1,000 cases, against only parsing the same files."""

from __future__ import annotations

import random
import sys
import tempfile
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

from common import TPU_BENCH, announce, compare, run
from tpu_bench.results.outcomes import StepResult
from tpu_bench.results.owed import Owed, OwedCase, OwedRow
from tpu_bench.results.record import STATS, Metric, Record
from tpu_bench.results.run import RUN_VERSION, Run, RunWriter
from tpu_bench.results.sampling import pooled
from tpu_bench.results.scope import Scope
from tpu_bench.results.statistics import with_timing
from tpu_bench.system import machine

CASES, DAYS, PROCESSES, ROUNDS = 1000, 365, 10, 40
BARE = "import json, sys; [json.loads(line) and None for file in sys.argv[1:] for line in open(file)]"


def make_history(outdir: Path) -> None:
    dice = random.Random(0)
    metrics = {
        name: Metric(dice.random(), "share")
        for name in ("gops", "mac_utilization", "cpu_usage", "peak_memory", "least_traffic")
    }
    blank = Record(
        STATS,
        "",
        "",
        "cpu",
        "FP32",
        "1x3x224x224",
        "FP32",
        machine=machine.describe(),
        tools={"onnxruntime": "1.32.0", "threads": "2"},
    )
    processes = [
        with_timing(blank, 10, [dice.gauss(10, 0.1) for _ in range(ROUNDS)], 1, metrics) for _ in range(PROCESSES)
    ]
    typical = pooled([replace(process, yardstick=[dice.gauss(2, 0.01)]) for process in processes])
    names = [f"model-{number}" for number in range(CASES)]
    rows = {name: OwedRow(replace(blank, name=name, case=name), name) for name in names}
    owed = Owed([OwedCase(name, "cpu", steps=[name], rows=[row]) for name, row in rows.items()])
    for day in range(DAYS):
        records = []
        for number, name in enumerate(names):
            factor = dice.gauss(1, 0.004) * (1.2 if number % 10 == 0 and day > number % 300 else 1)
            times = {key: Metric(typical.value(key) * factor, "ms") for key in ("time", "p50")}
            repeats = [value * factor for value in typical.repeats]
            # Only the last run's raw samples are ever read, and a year of them would take long to write.
            samples = typical.samples if day == DAYS - 1 else ()
            records.append(
                replace(
                    typical, name=name, case=name, metrics=typical.metrics | times, repeats=repeats, samples=samples
                )
            )
        started = datetime(2026, 1, 1, tzinfo=timezone.utc) + timedelta(days=day)
        scope, sequence = Scope(["cpu"], names, []), int(started.timestamp())
        night = Run(RUN_VERSION, f"{day:03}", "run", started.isoformat(), scope, [], True, {}, sequence)
        writer = RunWriter(night.at(outdir / "runs" / night.id), owed, None)
        writer.add(*(StepResult(record.name, "ok", records=[record]) for record in records))
        writer.finish({})


if __name__ == "__main__":
    announce([f"{CASES} cases over {DAYS} runs"])
    with tempfile.TemporaryDirectory() as scratch:
        (zoo := Path(scratch)).joinpath("config.yaml").write_text("default_target: cpu\n")
        make_history(zoo / "output")
        files = sorted(zoo.glob("output/runs/*/records.jsonl"))
        for words, read in ((["compare"], files[-2:]), (["report", "--html"], files)):
            compare(
                f"{' '.join(words)}, to parsing its {len(read)} files",
                lambda words=words: run(TPU_BENCH, *words, cwd=zoo).seconds,
                lambda read=read: run(sys.executable, "-c", BARE, *read).seconds,
                3,
            )
        print(f"report.html: {(zoo / 'report.html').stat().st_size / 1e6:.1f} MB")
