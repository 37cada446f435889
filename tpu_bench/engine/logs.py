"""A step's log, and the `.cmd` file beside it that repeats the step by hand."""

from __future__ import annotations

import os
import re
import shlex
import sys

from tpu_bench.engine.step import Step
from tpu_bench.system.files import without_colours, write_text
from tpu_bench.system.redaction import redact

_TAIL_BYTES = 8192
_LINE_WIDTH = 300
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def command_file(step: Step) -> str:
    return step.log.removesuffix(".log") + ".cmd"


def write_command_file(step: Step) -> None:
    """Write the script with only the config's variables: the rest of the environment may hold secrets."""
    lines = ["#!/bin/sh", f"cd {shlex.quote(step.folder)} || exit"]
    lines += [f"export {name}={shlex.quote(redact(value))}" for name, value in step.env.items()]
    lines.append(f'PATH="$PATH":{shlex.quote(os.path.dirname(sys.executable))}')
    write_text(command_file(step), redact("\n".join([*lines, step.command_line, ""])), durable=False)


def last_lines(log: str, count: int) -> list[str]:
    """Return the end of a log as printable text, however long or binary it is."""
    try:
        with open(log, "rb") as file:
            start = file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            text = file.read(_TAIL_BYTES).decode(errors="replace")
    except OSError:
        return []
    if start:  # the first line, or else the first word, may be the end of a secret or of a URL
        text = re.sub(r"\A(.*\n(?=\s*\S)|\S*)", "", text)
    lines = [_UNPRINTABLE.sub("", line).rstrip() for line in re.split(r"[\r\n]", redact(without_colours(text)))]
    return [line if len(line) <= _LINE_WIDTH else line[:_LINE_WIDTH] + "..." for line in lines if line][-count:]
