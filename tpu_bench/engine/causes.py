"""Says in words why a process failed."""

from __future__ import annotations

import re
import shutil
import signal

from tpu_bench.engine.logs import last_lines
from tpu_bench.engine.step import Status, Step
from tpu_bench.files import MIB

_NOT_FOUND = re.compile(r"([^\s:]+)['\u2019]?: (?:command )?(?:not found|No such file)")
_NO_SPACE = re.compile("No space left on device|Disk quota exceeded")


def exit_cause(step: Step, code: int) -> tuple[Status, str]:
    """`code` is negative for a signal. A shell reports its command's signal as 128 + N."""
    number = -code if code < 0 else code - 128
    if number == signal.SIGKILL:
        return Status.OUT_OF_MEMORY, "killed by SIGKILL, most likely for lack of memory"
    if number in set(signal.Signals):
        return Status.FAILED, f"killed by {signal.Signals(number).name}" + (f" (exit code {code})" if code > 0 else "")
    tail = "\n".join(last_lines(step.log, 20))
    if code == 127:
        names = _NOT_FOUND.findall(tail)
        return Status.FAILED, f"command not found: {names[-1]}" if names else "command not found (exit code 127)"
    if code == 126:
        return Status.FAILED, "the command is not executable (exit code 126)"
    if _NO_SPACE.search(tail) or _disk_is_full(step.folder):
        return Status.FAILED, f"the disk is full (exit code {code})"
    return Status.FAILED, f"exit code {code}"


def _disk_is_full(folder: str) -> bool:
    try:
        return shutil.disk_usage(folder).free < MIB // 16
    except OSError:
        return False
