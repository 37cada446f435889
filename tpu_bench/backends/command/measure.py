"""The step of a command that has `metrics`: runs it, and reads those."""

from __future__ import annotations

import os
import selectors
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tpu_bench import machine
from tpu_bench.backends.command.readers import values_in
from tpu_bench.backends.command.units import convert
from tpu_bench.engine.causes import exit_text
from tpu_bench.engine.commands import simple_commands
from tpu_bench.errors import BenchError, InputError, counted, short_path
from tpu_bench.files import MIB, read_text
from tpu_bench.results.record import STATS, Metric, Record, save_records
from tpu_bench.results.statistics import mac_utilization, statistic_named, with_timing

MAX_OUTPUT_BYTES = 128 * MIB


class Finished(NamedTuple):
    stdout: str
    everything: str  # with stderr after it
    seconds: float


def measure(
    blank: Mapping[str, Any],
    folder: str,
    command: str | Sequence[str],
    metrics: Mapping[str, Mapping[str, Any]],
    fresh: Sequence[str],
    peak_tops: float | None,
    records: str,
) -> None:
    """`fresh` are the files that the command itself has to write, or we would report an earlier run's numbers."""
    os.chdir(folder)
    for file in (file for file in fresh if file.startswith(f"{folder}/") and os.path.isfile(file)):
        os.unlink(file)  # so that a command that appends starts afresh
    stamps = {file: _stamp(file) for file in fresh}
    finished = _run(command)
    for file, stamp in stamps.items():
        if _stamp(file) in (None, stamp):
            raise BenchError(f"the command did not write {short_path(file)}")

    record, found, samples = Record.from_json(blank), {}, []
    for name, metric in metrics.items():
        try:
            values = [convert(name, value, metric.get("unit", ""))[0] for value in _values(metric, finished)]
        except InputError as error:  # it is the command's output that is at fault, and no file of the user's
            raise BenchError(f"no `{name}`: {error}") from None
        if "take" not in metric and len(set(values)) > 1:
            raise BenchError(
                f"`{name}` has {counted(len(values), 'value')}; say which with `take`, such as last or mean"
            )
        value = statistic_named(metric.get("take", "last"))(values)
        found[name] = Metric(value, record.metrics[name].unit, better=metric.get("better", ""))
        if name == "time" and metric.get("take") in ("mean", "median"):
            samples = values

    record = replace(record, metrics={**record.metrics, **found}, machine=machine.describe())
    if record.table == STATS and (milliseconds := record.value("time")) is not None:
        if milliseconds <= 0:
            raise BenchError(f"`time` must be above 0, not {milliseconds:g} ms")
        batch = int(record.shape.partition(":")[0].partition("x")[0] or 0) or None
        found = {"mac_utilization": mac_utilization(record.value("gops"), milliseconds, peak_tops), **found}
        record = with_timing(record, milliseconds, samples, batch, found)
    save_records(records, [record])


def _values(metric: Mapping[str, Any], finished: Finished) -> list[float]:
    if metric.get("wall_time"):
        return [finished.seconds]
    if "file" in metric:
        return values_in(read_text(metric["file"], MAX_OUTPUT_BYTES), metric["file"], metric)
    return values_in(finished.everything if "regex" in metric else finished.stdout, "its output", metric)


def _stamp(file: str) -> tuple[int, int, int] | None:
    return ((status := os.stat(file)).st_ino, status.st_size, status.st_mtime_ns) if os.path.exists(file) else None


def _run(command: str | Sequence[str]) -> Finished:
    program = simple_commands(command if isinstance(command, str) else tuple(command))[0][0]
    started = time.perf_counter()
    try:
        process = subprocess.Popen(
            command, shell=isinstance(command, str), stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
    except FileNotFoundError:
        raise BenchError(exit_text(127, program)) from None
    stdout, stderr = _relay(process)
    if code := process.wait():
        raise (MemoryError if code in (-9, 137) else BenchError)(exit_text(code))
    return Finished(stdout, f"{stdout}\n{stderr}", time.perf_counter() - started)


def _relay(process: subprocess.Popen[bytes]) -> list[str]:
    """Copy its output to our log as it comes, and return it. What it leaves in the background is not waited for."""
    kept = {pipe.fileno(): bytearray() for pipe in (process.stdout, process.stderr) if pipe}
    with selectors.DefaultSelector() as selector:
        for pipe in kept:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            has_ended = process.poll() is not None
            if not (ready := selector.select(0 if has_ended else 0.05)) and has_ended:
                break
            for key, _ in ready:
                if not (block := os.read(key.fd, MIB)):
                    selector.unregister(key.fd)
                sys.stdout.buffer.write(block)
                sys.stdout.flush()
                kept[key.fd] += block
                if len(kept[key.fd]) > MAX_OUTPUT_BYTES:
                    raise BenchError(f"its output passed the limit of {MAX_OUTPUT_BYTES // MIB} MiB")
    return [each.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n") for each in kept.values()]
