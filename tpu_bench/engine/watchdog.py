"""A small process that outlives tpu-bench, however that ends, just long enough to end every step and scrub its log."""

from __future__ import annotations

import json
import math
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tpu_bench.engine import process_tree
from tpu_bench.system.redaction import known_secrets, redact_file, remember_secrets


def lease_clock() -> float:
    """Return a monotonic time that keeps counting while the machine is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Watchdog:
    def __init__(self, lock_descriptor: int | None = None) -> None:
        """The watchdog shares the outdir's lock, so the next invocation waits until the steps are gone."""
        self.variable = f"TPU_BENCH_STEP_{os.urandom(6).hex()}"  # marks every process of this invocation's steps
        self._descriptors = () if lock_descriptor is None else (lock_descriptor,)
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._lapses_at = self._kills_at = math.inf

    @property
    def has_lapsed(self) -> bool:
        return lease_clock() > self._lapses_at

    def allow_until(self, moment: float, slack: float) -> None:
        """Set the `lease_clock()` at which steps stop. If we hang, the watchdog kills them `slack` seconds later."""
        if not self.has_lapsed:
            self._lapses_at, self._kills_at = moment, moment + slack
            self._tell("until", self._kills_at)

    def start(self) -> None:
        with self._lock:
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-m", __name__, self.variable],
                bufsize=0,
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=self._descriptors,
                start_new_session=True,
            )

    def watch(self, leader: int, log: str) -> None:
        self._tell("until", self._kills_at)
        self._tell("watch", leader, log, known_secrets())

    def forget(self, leader: int) -> None:
        self._tell("forget", leader)

    def close(self) -> None:
        if self._process:
            self._process.communicate()

    def _tell(self, *words: object) -> None:
        if self._process and self._process.stdin:
            with self._lock, suppress(BrokenPipeError, ValueError):
                self._process.stdin.write(f"{json.dumps(words)}\n".encode())


def _supervise(variable: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    logs: dict[int, str] = {}  # by the leader of their step's processes
    for word, leader, *rest in _read_messages():
        if word == "watch":
            logs[leader] = rest[0]
            remember_secrets("secret", rest[1])
        else:
            logs.pop(leader, None)
    for leader in logs:
        process_tree.send([-leader, *process_tree.members(leader)], signal.SIGKILL)
    process_tree.kill_marked(variable)
    for log in logs.values():
        with suppress(OSError):
            redact_file(log)


def _read_messages() -> Iterator[list[Any]]:
    """Yield messages until tpu-bench exits or its deadline passes."""
    deadline, unread = math.inf, b""
    while select.select([0], [], [], None if deadline == math.inf else max(0, deadline - lease_clock()))[0]:
        if not (block := os.read(0, 1 << 16)):
            return
        *lines, unread = (unread + block).split(b"\n")
        for order in map(json.loads, lines):
            if order[0] == "until":
                deadline = order[1]
            else:
                yield order


if __name__ == "__main__":
    _supervise(sys.argv[1])
