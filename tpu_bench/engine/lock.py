"""One invocation at a time in an outdir."""

from __future__ import annotations

import fcntl
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tpu_bench.errors import note, short_path
from tpu_bench.files import STATE_FOLDER


@contextmanager
def locked_outdir(outdir: Path, purpose: str) -> Iterator[int]:
    """Yield the lock's descriptor. The lock lasts until every process that was handed it has ended."""
    (outdir / STATE_FOLDER).mkdir(parents=True, exist_ok=True)
    descriptor = os.open(outdir / STATE_FOLDER / "lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.pread(descriptor, 1024, 0).decode(errors="replace") or "another tpu-bench"
            note(f"waiting for {holder}, which is using {short_path(outdir)}")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        who = f"`tpu-bench {purpose}` (process {os.getpid()} on {platform.node()}, since {time.strftime('%X')})"
        with suppress(OSError):  # `clean` has to work on a full disk
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, who.encode(), 0)
        yield descriptor
    finally:
        os.close(descriptor)
