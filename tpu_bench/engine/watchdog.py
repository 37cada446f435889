"""A small process that outlives tpu-bench, however that ends, just long enough to end every step."""

from __future__ import annotations

import math
import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

from tpu_bench.engine import process_tree


def lease_clock() -> float:
    """Unlike `time.monotonic`, it goes on while the machine is suspended."""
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
        """Steps stop at a `lease_clock()`, for good. If we are frozen then, the watchdog acts `slack` later."""
        if not self.has_lapsed:
            self._lapses_at, self._kills_at = moment, moment + slack
            self._tell(f"until {self._kills_at}")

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

    def watch(self, leader: int) -> None:
        self._tell(f"until {self._kills_at}\nwatch {leader}")

    def forget(self, leader: int) -> None:
        self._tell(f"forget {leader}")

    def close(self) -> None:
        if self._process:
            self._process.communicate()

    def _tell(self, line: str) -> None:
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError, ValueError):
                self._process.stdin.write(f"{line}\n".encode())


def _guard(variable: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    leaders: set[int] = set()
    deadline = math.inf
    with open(0, "rb", buffering=0) as orders:
        while select.select([orders], [], [], None if deadline == math.inf else max(0, deadline - lease_clock()))[0]:
            word, _, value = orders.readline().partition(b" ")
            if not word:  # tpu-bench has ended
                break
            if word == b"until":
                deadline = float(value)
            else:
                (leaders.add if word == b"watch" else leaders.discard)(int(value))
    for leader in leaders:
        process_tree.send([*process_tree.members(leader), -leader], signal.SIGKILL)
    process_tree.kill_marked(variable)


if __name__ == "__main__":
    _guard(sys.argv[1])
