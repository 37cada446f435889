"""What several commands print."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tpu_bench.errors import InputError, short_path
from tpu_bench.system.redaction import redact
from tpu_bench.tree import Case


def print_json(data: object) -> None:
    print(redact(json.dumps(data, indent=2, default=str)))


def print_notes(lines: Iterable[str]) -> None:
    """Print to stderr, after all that has gone to stdout."""
    sys.stdout.flush()
    sys.stderr.write("".join(f"{redact(line)}\n" for line in lines))


def report_written(*files: str | Path) -> None:
    print_notes(f"wrote {short_path(file)}" for file in files)


def broken_lines(broken: Mapping[str, InputError]) -> list[str]:
    """A broken group breaks many cases in the same way, and is reported once."""
    return list(dict.fromkeys(redact(error.diagnostic()) for error in broken.values()))


def report_broken(broken: Mapping[str, InputError]) -> int:
    """For the commands that only read configs: print their errors, and return the exit code for bad input."""
    print_notes(broken_lines(broken))
    return InputError.exit_code if broken else 0


def case_data(case: Case) -> dict[str, Any]:
    about = {"name": case.name, "shape": case.shape_key or None, "target": case.target.name, "kind": case.kind.value}
    return about | {"file": case.file, "workdir": str(case.workdir)}
