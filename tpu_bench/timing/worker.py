"""One fresh process with a model loaded, which runs rounds whenever the step asks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tpu_bench.models.feed import Feed, check_outputs
from tpu_bench.models.runtime import digests_of, runtime_of
from tpu_bench.models.runtime_process import Interpreter, RemoteSession, RuntimeProcess
from tpu_bench.models.session import with_provenance
from tpu_bench.results.record import SHARE, Metric, Record, shape_text
from tpu_bench.runtimes.rounds import Turn
from tpu_bench.system import machine
from tpu_bench.system.files import MIB, data_digest


def launch(interpreter: Interpreter) -> RuntimeProcess:
    """Returns at once, while its Python is still starting."""
    return RuntimeProcess(interpreter, "a timing process")


class Worker:
    """The process is paused between its turns."""

    def __init__(self, session: Mapping[str, Any], feed: Feed, process: RuntimeProcess) -> None:
        self._process, self._feed = process, feed
        self._session = RemoteSession(self._process, session)
        self.runtime = runtime_of(self._session)
        self._first_milliseconds, self._is_warm = self._process.ask("warm_up", list(feed.arrays))
        rest = set(self._process.runtime_files()) - self.runtime.files.keys()
        self.system = data_digest(sorted(digests_of(rest).values()))[:12]  # the C runtime, and a driver that loads late
        self._process.pause()

    def take(self, turn: Turn) -> list[float]:
        """Return each round's milliseconds."""
        rounds: list[float] = self._process.ask("take", *turn)
        self._process.pause()
        return rounds

    def close(self) -> None:
        self._process.close()

    def finish(self, record: Record, is_checked: bool = True) -> Record:
        """`is_checked` is for the build that the row is about: its outputs are checked, and its power is metered."""
        usage, peak_memory = self._process.ask("usage", is_checked), machine.peak_memory(self._process.pid)
        metrics = {
            "cpu_usage": Metric(usage["cpu"], SHARE),
            "peak_memory": Metric(peak_memory and peak_memory / MIB, "MiB"),
            "load_time": Metric(self._session.load_milliseconds, "ms"),
            "first_inference": Metric(self._first_milliseconds, "ms"),
            **{name: Metric(*fields) for name, fields in usage["device"].items()},
        }
        # Only now, so that it also shows a model that goes wrong as it runs, and its copies do not count as memory.
        notes = check_outputs(self._session, self._feed) if is_checked else []
        record = replace(
            with_provenance(record, self._session).noting(*self._feed.notes, *notes),
            shape=record.shape if record.sizes else shape_text(array.shape for array in self._feed.arrays),
            fed=self._feed.text,
            metrics={**record.metrics, **metrics},
            details={**record.details, "version": next(iter(self._session.tools.values()))},
            disturbances=() if self._is_warm else ("it was still speeding up when the warm-up ended",),
        )
        self.close()
        return record
