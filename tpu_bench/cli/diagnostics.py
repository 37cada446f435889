"""Where every message and every exception ends up: on stderr, once, and without secrets."""

from __future__ import annotations

import gc
import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable

from tpu_bench.errors import BenchError, log, os_error_text
from tpu_bench.system.redaction import redact


class _Stderr(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()
        self.worst = logging.NOTSET

    def emit(self, record: logging.LogRecord) -> None:
        self.worst = max(self.worst, record.levelno)
        if (text := redact(self.format(record))) not in self._said:
            self._said.add(text)
            # On a terminal, first wipe the progress bar's line.
            print("\r\x1b[K" if sys.stderr.isatty() else "", text, sep="", file=sys.stderr, flush=True)


def has_warned() -> bool:
    return any(isinstance(handler, _Stderr) and handler.worst >= logging.WARNING for handler in log.handlers)


def guarded(command: Callable[[], int], debug: bool) -> int:
    gc.set_threshold(100_000)  # a large zoo is millions of small objects that all stay alive
    log.handlers = [_Stderr()]
    log.setLevel(logging.INFO)
    log.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = command()
        sys.stdout.flush()
        gc.freeze()  # or the interpreter would walk through them all once more as it exits
        return code
    except BrokenPipeError:  # as in `tpu-bench list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        if debug:
            log.error("%s", traceback.format_exc().rstrip())
        failure = _as_bench_error(error)
        log.error("%s", failure.diagnostic())
        return failure.exit_code


def _as_bench_error(error: Exception) -> BenchError:
    if isinstance(error, BenchError):
        return error
    if isinstance(error, OSError):
        return BenchError(os_error_text(error))
    return BenchError(f"a bug in tpu-bench ({type(error).__name__}: {error}); --debug shows where")
