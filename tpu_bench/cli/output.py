"""What several commands print."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from pathlib import Path

from tpu_bench.errors import InputError, short_path
from tpu_bench.report.summary import broken_lines
from tpu_bench.system.redaction import redact


def print_json(data: object) -> None:
    print(redact(json.dumps(data, indent=2, default=str)))


def report_written(*files: str | Path) -> None:
    sys.stdout.flush()
    for file in files:
        print(f"wrote {short_path(file)}", file=sys.stderr)


def report_broken(broken: Mapping[str, InputError]) -> int:
    """Print the errors of broken configs after all else, and return the exit code that they call for."""
    sys.stdout.flush()
    for line in broken_lines(broken):
        print(line, file=sys.stderr)
    return 2 if broken else 0
