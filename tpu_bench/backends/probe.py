"""Asks a runtime about this machine, from a child process, so that planning neither loads it nor crashes with it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from functools import cache

from tpu_bench.plan import Plan


@cache
def ask(module: str, expression: str, python: str = "", env: tuple[tuple[str, str], ...] = ()) -> tuple[str, ...]:
    """Return nothing if the runtime does not load; the step that needs it then shows why."""
    program = f"import json, {module}; print(json.dumps(list({expression})))"
    answer = subprocess.run(
        [python or sys.executable, "-c", program],
        capture_output=True,
        text=True,
        cwd="/",
        env={**os.environ, **dict(env)},
    )
    return () if answer.returncode else tuple(json.loads(answer.stdout.splitlines()[-1]))


def where_to_ask(plan: Plan) -> tuple[str, tuple[tuple[str, str], ...]]:
    """Return the last arguments of `ask`."""
    toolchain = plan.case.toolchain
    return (toolchain.python, tuple(toolchain.for_its_python.items())) if toolchain else ("", ())
