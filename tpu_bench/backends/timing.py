"""The `run` step of a backend whose runtime lives in our own process."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tpu_bench import machine
from tpu_bench.backends.session import example_inputs, inputs_in, open_session, signed
from tpu_bench.files import MIB, read_json
from tpu_bench.results.record import SHARE, Metric, Record, save_records, shape_text
from tpu_bench.results.statistics import mac_utilization, with_timing

WARM_UP_ROUNDS, WARM_UP_SECONDS = 3, 0.5
# Enough rounds for a p99 and enough time to average over; but a slow model stops early, and a tiny one too.
WANTED_ROUNDS, WANTED_SECONDS = 100, 2.0
FEWEST_ROUNDS, MOST_SECONDS = 5, 20.0
MOST_ROUNDS = 10_000


def time_session(
    blank: Mapping[str, Any],
    session: Mapping[str, Any],
    facts: str,
    peak_tops: float | None,
    time_rounds: int | None,
    records: str,
) -> None:
    model = open_session(session)
    inputs = inputs_in(facts)
    infer = model.bind(example_inputs(inputs))
    batch = inputs[0].shape[0] if inputs and inputs[0].shape else None

    _repeat(infer, lambda rounds, seconds: rounds >= WARM_UP_ROUNDS and seconds >= WARM_UP_SECONDS)
    wall, cpu = time.perf_counter(), time.process_time()
    with model.metering() as device_metrics:
        samples = _repeat(infer, (lambda rounds, _: rounds >= time_rounds) if time_rounds else _is_enough)
    cpu_usage = (time.process_time() - cpu) / (time.perf_counter() - wall)

    record = Record.from_json(blank)
    gops = record.value("gops") if record.value("gops") is not None else read_json(facts)["gops"]
    mean = statistics.fmean(samples)
    peak_memory = machine.own_peak_memory()
    metrics = {
        "gops": Metric(gops, "GOP"),
        "mac_utilization": mac_utilization(gops, mean, peak_tops),
        "cpu_usage": Metric(cpu_usage, SHARE),
        "peak_memory": Metric(peak_memory and peak_memory / MIB, "MiB"),
        "rounds": Metric(len(samples)),
    }
    record = with_timing(record, mean, samples, batch, metrics | device_metrics)
    record = replace(
        signed(record, model),
        shape=shape_text(tensor.shape for tensor in inputs),
        details={**record.details, "version": next(iter(model.tools.values()))},
    )
    print(f"{len(samples)} rounds, {mean:.3f} ms each")
    save_records(records, [record])


def _is_enough(rounds: int, seconds: float) -> bool:
    return (
        (rounds >= WANTED_ROUNDS and seconds >= WANTED_SECONDS)
        or (rounds >= FEWEST_ROUNDS and seconds >= MOST_SECONDS)
        or rounds >= MOST_ROUNDS
    )


def _repeat(infer: Callable[[], object], is_enough: Callable[[int, float], bool]) -> list[float]:
    """Return each round's milliseconds."""
    samples: list[float] = []
    clock = time.perf_counter_ns
    gc.disable()
    started = ended = clock()
    while not is_enough(len(samples), (ended - started) / 1e9):
        began = clock()
        infer()
        ended = clock()
        samples.append((ended - began) / 1e6)
    gc.enable()
    return samples
