"""Runs a user's command, and keeps what it printed and recorded."""

from __future__ import annotations

import fcntl
import os
import selectors
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from tpu_bench.backends.command.strict_shell import failed_part, strict
from tpu_bench.engine.causes import exit_text
from tpu_bench.engine.relay import EventFile
from tpu_bench.errors import BenchError
from tpu_bench.monitoring import RELAY_VARIABLE
from tpu_bench.system.files import MIB

MAX_OUTPUT_BYTES = 128 * MIB


class Finished(NamedTuple):
    stdout: str
    stderr: str
    seconds: float
    events: list[dict[str, Any]]


def run(command: str | Sequence[str], keeps_output: bool, is_timed: bool = False) -> Finished:
    events = EventFile(os.environ.get(RELAY_VARIABLE, ""))
    list(events.new_events())  # those of an earlier process
    pipe = subprocess.PIPE if keeps_output else None
    with tempfile.TemporaryFile() as file:
        reports = fcntl.fcntl(file, fcntl.F_DUPFD, 100)  # far from the numbers that a script uses
        line = command if isinstance(command, str) else ""
        words = (strict(line, reports) if is_timed else ["/bin/sh", "-c", line]) if line else command
        started = time.perf_counter()
        try:
            process = subprocess.Popen(words, stdout=pipe, stderr=pipe, pass_fds=[reports] * is_timed)
        except FileNotFoundError:
            raise BenchError(exit_text(127, words[0])) from None
        finally:
            os.close(reports)
        stdout, stderr = _relay(process) if keeps_output else ("", "")
        code, seconds = process.wait(), time.perf_counter() - started
        code, message = failed_part(line, os.pread(file.fileno(), MIB, 0)) or (code, exit_text(code))
    if code:
        raise (MemoryError if code in (-9, 137) else BenchError)(message)
    return Finished(stdout, stderr, seconds, list(events.new_events()))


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
