"""Turns a finished stage into a run of the history."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from tpu_bench import __version__
from tpu_bench.engine.logs import last_lines
from tpu_bench.results.history import RUNS_FOLDER, Run, Scope, runs_in
from tpu_bench.stages.work import Work, WorkResult
from tpu_bench.system import machine
from tpu_bench.system.files import read_json
from tpu_bench.system.redaction import redact
from tpu_bench.tree import BuildTree, Selected
from tpu_bench.tree.config_file import ConfigFile

_LOG_LINES = 30


def begin_run(tree: BuildTree, selected: Selected, work: Work, tags: Sequence[str], is_rerun: bool) -> Run:
    """Nothing is written yet."""
    now = datetime.now(timezone.utc)
    name = f"{now:%Y%m%d-%H%M%S}-{work.stage}-{os.urandom(2).hex()}"
    targets = {case.target.name: case.target for case in selected.cases}
    cases = {case.name for case in selected.cases} | {ConfigFile.load(file).apparent_name for file in work.broken}
    left_out = sorted({name for _, name in tree.names()} - cases) if selected.began_with_whole_zoo else None
    about: dict[str, Any] = {
        "command": redact(shlex.join(["tpu-bench", *sys.argv[1:]])),
        "machine": machine.describe(),
        "commit": _commit(tree.zoo.root),
        "peaks": {
            name: {"tops": target.tops, "bandwidth": target.bandwidth}
            for name, target in targets.items()
            if target.tops
        },
    }
    if is_rerun and (earlier := [run for run in runs_in(tree.zoo.outdir / RUNS_FOLDER) if run.stage == work.stage]):
        about |= {
            "completes": earlier[-1].completes or earlier[-1].started,
            "targets_of_the_whole": earlier[-1].kind[1:],
        }
    elif shard := selected.shard:
        about |= {"shard": [shard.number, shard.of, shard.split], "targets_of_the_whole": shard.targets}
    scope = Scope(list(targets), sorted(cases), left_out)
    return Run(
        tree.zoo.outdir / RUNS_FOLDER / name,
        name,
        work.stage,
        now.isoformat(),
        scope,
        list(dict.fromkeys(tags)),
        about=about,
    )


def keep(run: Run, result: WorkResult, **verdicts: object) -> None:
    records = result.rows
    tools = {"tpu-bench": __version__, "python": sys.version.split()[0]}
    tools |= {name: text for record in records for name, text in record.tools.items() if name != "threads"}
    failures = [
        {"step": step, "reason": outcome.reason, "log": last_lines(result.work.steps[step].log, _LOG_LINES)}
        for step, outcome in result.failures.items()
    ]
    failures += [
        {"step": ConfigFile.load(file).apparent_name, "reason": redact(str(error)), "log": []}
        for file, error in result.work.broken.items()
    ]
    failures += [
        {"step": case.case.label, "reason": f"skipped under --strict: {redact(case.skipped)}", "log": []}
        for case in result.cases
        if case.skipped and not case.passed
    ]
    outdir = run.folder.parent.parent
    timelines = {
        stage: spans
        for stage in ("build", run.stage)
        if result.outcomes and (spans := _spans(outdir / "logs" / f"{stage}.trace.json"))
    }
    finished = replace(run, interrupted=result.was_cut_short, about={**run.about, "tools": tools})
    finished.save(records, verdicts=verdicts, steps={"failures": failures, "timelines": timelines})


def _spans(trace: Path) -> list[dict[str, Any]]:
    with suppress(OSError, ValueError):
        return [
            {
                "step": event["name"],
                "lane": event["tid"],
                "start": event["ts"] / 1e6,
                "seconds": event["dur"] / 1e6,
                "status": event["args"].get("status", ""),
            }
            for event in read_json(trace)["traceEvents"]
            if event["name"] == event["args"].get("step")
        ]
    return []


def _commit(root: Path) -> str | None:
    """Return the zoo's commit, with `-dirty` if a tracked file has changed since."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=20, check=True).stdout.strip()
    return None
