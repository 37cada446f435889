"""The step of a command that has `metrics`: runs it, and reads those."""

from __future__ import annotations

import glob
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tpu_bench.backends.command import training
from tpu_bench.backends.command.readers import TEXT_READERS, values_in
from tpu_bench.backends.command.running import MAX_OUTPUT_BYTES, Finished, run
from tpu_bench.backends.command.spec import CommandArgs, MetricSpec
from tpu_bench.backends.command.units import convert
from tpu_bench.engine.contents import stamps_under
from tpu_bench.errors import BenchError, InputError, counted, short_path, suggestion
from tpu_bench.results.record import LOWER, STATS, Metric, save_records
from tpu_bench.results.statistics import mac_utilization, statistic_named, with_timing
from tpu_bench.system import machine
from tpu_bench.system.files import read_text


def measure(args: CommandArgs) -> None:
    folder, metrics, record = args.folder, args.metrics, args.blank
    os.chdir(folder)
    stamps = {}
    for file in _old_output_files(metrics, args.inputs):
        if file.startswith(f"{folder}/"):
            os.unlink(file)  # so that a command that appends starts afresh
        else:
            stamps[file] = _stamp(file)
    for file in filter(os.path.isfile, args.outputs):
        os.unlink(file)  # before each repeat, or `make` would have nothing to do
    old_outputs = {path: dict(stamps_under(path)) for path in args.outputs}
    keeps_output = any(not each.file and each.reader in TEXT_READERS for each in metrics.values())
    finished = run(args.command, keeps_output, is_timed=any(each.reader == "wall_time" for each in metrics.values()))
    for path, old in old_outputs.items():
        if not os.path.exists(path) or (old and old == dict(stamps_under(path))):
            raise BenchError(f"exit code 0, but it did not write {short_path(path)}")
    if stale := next((file for file, stamp in stamps.items() if os.path.exists(file) and _stamp(file) == stamp), None):
        raise BenchError(f"the command did not write {stale}; if an earlier one does, list it in `inputs`")

    found, samples, curves, notes = {}, [], training.Curves(), list[str]()
    for name, metric in metrics.items():
        try:
            values = [convert(name, value, metric.unit)[0] for value in _values(name, metric, finished, curves, notes)]
        except InputError as error:  # it is the command's output that is at fault, and no file of the user's
            raise BenchError(f"no `{name}`: {error}") from None
        if not metric.take and len(set(values)) > 1:
            count = counted(len(values), "value")
            raise BenchError(f"`{name}` has {count}; say which with `take`, such as last or mean")
        value = statistic_named(metric.take or "last")(values)
        better = metric.better or (LOWER if metric.reader == "parity" else "")
        found[name] = Metric(value, record.metrics[name].unit, better=better, declared=True)
        if name == "time" and metric.take in ("mean", "median"):
            samples = values

    record = record.noting(*dict.fromkeys(notes))
    record = replace(record, metrics={**record.metrics, **found}, curves=curves, machine=machine.describe())
    if record.table == STATS and (milliseconds := record.value("time")) is not None:
        if min([milliseconds, *samples]) <= 0:
            raise BenchError(f"`time` must be above 0, not {min([milliseconds, *samples]):g} ms")
        found = {"mac_utilization": mac_utilization(record.value("gops"), milliseconds, args.peak_tops), **found}
        record = with_timing(record, milliseconds, samples, record.batch, found)
    save_records(args.records, [record])


def _old_output_files(metrics: Mapping[str, MetricSpec], inputs: Sequence[str]) -> set[str]:
    """Return the files that the command is to write, but that exist already and hold an earlier run's numbers."""

    def files(metric: MetricSpec) -> Iterator[str]:
        if metric.reader == "parity" and metric.folder not in inputs:
            yield from training.logs_of(metric)
        if metric.file and metric.file not in inputs:
            yield from (metric.file, *glob.glob(f"{glob.escape(metric.file)}/*tfevents*"))

    return {file for metric in metrics.values() for file in files(metric) if os.path.isfile(file)} - set(inputs)


def _stamp(file: str) -> tuple[int, int, int]:
    return (status := os.stat(file)).st_ino, status.st_size, status.st_mtime_ns


def _values(
    name: str, metric: MetricSpec, finished: Finished, curves: training.Curves, notes: list[str]
) -> list[float]:
    if metric.reader == "wall_time":
        return [finished.seconds]
    if metric.reader == "event":
        return _of_event(metric.query, finished)
    if metric.reader in ("series", "parity"):
        value, own = (training.from_series if metric.reader == "series" else training.from_parity)(metric)
        curves |= own
        return [value]
    output = f"{finished.stdout}\n{finished.stderr}" if metric.reader == "regex" else finished.stdout
    text = read_text(metric.file, MAX_OUTPUT_BYTES) if metric.file else output
    how = {metric.reader: metric.query, "take": metric.take, "unit": metric.unit, "is_time": name == "time"}
    return values_in(text, metric.file or "its output", how, notes)


def _of_event(name: str, finished: Finished) -> list[float]:
    """A time span counts as its length, and a plain event as 1."""
    if not (found := [each["values"] for each in finished.events if each["event"] == name]):
        hint = suggestion(name, {each["event"] for each in finished.events})
        raise InputError(f"the command recorded no event {name!r}{hint}")
    if not all(isinstance(value, (int, float)) and math.isfinite(value) for values in found for value in values):
        raise InputError(f"a value of the event {name!r} is not a finite number")
    return [float(values[1] - values[0] if len(values) == 2 else values[0] if values else 1) for values in found]
