"""A small process that outlives tpu-bench, however that ends, just long enough to end every step."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from tpu_bench.engine import process_tree


class Watchdog:
    def __init__(self, lock_descriptor: int | None = None) -> None:
        """The watchdog shares the outdir's lock, so the next invocation waits until the steps are gone."""
        self.variable = f"TPU_BENCH_STEP_{os.urandom(6).hex()}"  # marks every process of this invocation's steps
        self._descriptors = () if lock_descriptor is None else (lock_descriptor,)
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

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
        self._tell(leader)

    def forget(self, leader: int) -> None:
        self._tell(-leader)

    def close(self) -> None:
        if self._process:
            self._process.communicate()

    def _tell(self, number: int) -> None:
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.write(b"%d\n" % number)


def _guard(variable: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    leaders: set[int] = set()
    for leader in map(int, sys.stdin):  # ends when tpu-bench does
        if leader > 0:
            leaders.add(leader)
        else:
            leaders.discard(-leader)
    for leader in leaders:
        process_tree.send([*process_tree.members(leader), -leader], signal.SIGKILL)
    process_tree.kill_marked(variable)


if __name__ == "__main__":
    _guard(sys.argv[1])
