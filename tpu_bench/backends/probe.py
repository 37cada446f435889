"""Asks a runtime about this machine, from a child process, so that planning neither loads it nor crashes with it."""

from __future__ import annotations

import json
import subprocess
import sys
from functools import cache


@cache
def ask(module: str, expression: str) -> tuple[str, ...]:
    """Return nothing if the runtime does not load; the step that needs it then shows why."""
    program = f"import json, {module}; print(json.dumps(list({expression})))"
    answer = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd="/")
    return () if answer.returncode else tuple(json.loads(answer.stdout.splitlines()[-1]))
