"""The stages of a command case. `run` and `precision` plan the `build` and `lmdb` commands too."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from tpu_bench.backends.command.spec import COMMANDS, CommandArgs
from tpu_bench.backends.command.units import convert
from tpu_bench.engine.commands import programs_in
from tpu_bench.engine.step import ALL_CORES, Step
from tpu_bench.errors import InputError, suggestion
from tpu_bench.plan import Plan, blank_row
from tpu_bench.results.record import MEASURED, STATS, Metric, Record
from tpu_bench.stages.fetching import fetch_downloads
from tpu_bench.system.files import MIB
from tpu_bench.tree import Case

Entry = dict[str, Any]
ACCURACY_TABLE = "precision"
_MAX_NEEDS = 64  # of one stage; more are gathered behind one empty step
_EARLIER = {"build": (), "lmdb": (), "run": ("build", "lmdb"), "precision": ("build", "lmdb")}


def _entries(case: Case, stage: str) -> list[Entry]:
    entries: list[Entry] = case.get("commands", {}, check=COMMANDS).get(stage, [])
    for number, entry in enumerate(entries, 1):
        entry |= {"stage": stage, "title": f"{stage}-{entry.get('name', number)}"}
        if "metrics" in entry and stage == "lmdb":
            raise InputError("a command of `lmdb` takes no `metrics`", entry["where"])
        if stage == "build" and (metrics := entry.pop("metrics", None)):
            if any(each.reader in ("wall_time", "event") for each in metrics.values()):
                message = "a build's `metrics` read its output or a file; each row has its `build_time` already"
                raise InputError(message, entry["where"])
            entry["own_metrics"] = metrics
    if entries and _EARLIER[stage] and not any("metrics" in entry for entry in entries):
        message = f"no command of `{stage}` has `metrics`; to time one, give {{time: {{wall_time: true}}}}"
        raise InputError(message, entries[-1]["where"])
    return [*(_readers_of_builds(case) if stage == "run" else ()), *entries]


def _readers_of_builds(case: Case) -> Iterator[Entry]:
    """A build's `metrics` are a row of `run`. They are read from its log, so a cached build keeps its figures."""
    for entry in (each for each in _entries(case, "build") if "own_metrics" in each):
        title, metrics = entry["title"], entry["own_metrics"]
        yield {key: entry[key] for key in ("where", "prec", "measurement") if key in entry} | {
            "stage": "run",
            "title": f"metrics-of-{title}",
            "row": entry.get("name", title),
            "command": ["cat", f"{case.workdir}/{title}.log"],
            "metrics": metrics,
            "inputs": [each.file for each in metrics.values() if each.file],
            "needs": [title],
        }


def rows(stage: str, case: Case) -> Iterator[Record]:
    return (_row(case, entry) for entry in _entries(case, stage) if "metrics" in entry)


def _row(case: Case, entry: Entry) -> Record:
    name = "/".join(filter(None, [case.name, entry.get("row") or entry.get("name")]))
    row = blank_row(case, STATS if entry["stage"] == "run" else ACCURACY_TABLE, name, entry.get("prec", "-").upper())
    metrics = {"gops": Metric(case.gops, "GOP")} if row.table == STATS else {}
    metrics |= {key: Metric(None, convert(key, 0, each.unit)[1]) for key, each in entry["metrics"].items()}
    return replace(row, metrics=metrics, measurement=entry.get("measurement", MEASURED), from_build="row" in entry)


def _plan(stage: str, plan: Plan) -> None:
    case = plan.case
    if not (own := _entries(case, stage)) or (stage == "run" and not case.get("time", True)):
        return
    entries = [entry for earlier in _EARLIER[stage] for entry in _entries(case, earlier)] + own
    if stage == "lmdb" and any("needs" in entry for entry in own):  # they may name one of `build`
        entries = _entries(case, "build") + own
    downloads = list(map(str, fetch_downloads(plan)))
    named: dict[str, Step] = {}
    row_keys: set[tuple[str, str, str]] = set()
    # By stage: the commands without `metrics` that no later one has waited for by default.
    latest: dict[str, list[Step]] = {each: [] for each in _EARLIER}
    for entry in entries:
        if entry["title"] in named:
            raise InputError(f"two commands are named {entry['name']!r}", entry["where"])
        if unknown := [name for name in entry.get("needs", ()) if name not in named]:
            hint = suggestion(unknown[0], named)
            raise InputError(f"`needs` names no earlier command: {unknown[0]!r}{hint}", entry["where"])
        if "needs" in entry:
            needs = [named[name] for name in entry["needs"]]
        else:
            needs = [step for of in (*_EARLIER[entry["stage"]], entry["stage"]) for step in _joined(plan, latest[of])]
        step = _add(plan, entry, needs, downloads)
        named |= dict.fromkeys([entry["title"], entry.get("name") or entry["title"]], step)
        if "metrics" in entry:
            row = plan.measurements[-1].blank
            if (key := (row.name, row.prec, row.measurement)) in row_keys:
                raise InputError("two commands would give the same row; give each a `name` or a `prec`", entry["where"])
            row_keys.add(key)
        elif "needs" in entry:
            latest[entry["stage"]].append(step)
        else:
            latest[entry["stage"]] = [step]


def _joined(plan: Plan, steps: list[Step]) -> list[Step]:
    """Shorten a long list in place, or each later command would hold a copy of it."""
    if len(steps) > _MAX_NEEDS:
        title = f"after-{os.path.basename(steps[-1].id)}"
        steps[:] = [plan.add(title, ("true",), needs=steps, transitive=True, memory=MIB, outdir="")]
    return steps


def _add(plan: Plan, entry: Entry, needs: list[Step], downloads: list[str]) -> Step:
    case = plan.case

    def located(paths: list[str]) -> list[str]:
        return [os.path.normpath(case.workdir / os.path.expanduser(path)) for path in paths]

    command = entry["command"] if isinstance(entry["command"], str) else tuple(entry["command"])
    inputs, outputs = located(entry.get("inputs", [])), located(entry.get("outputs", []))
    if both := next((path for path in outputs if path in inputs), None):
        raise InputError(f"{both} is an input and an output, and outputs are removed first", entry["where"])
    plan.listed_inputs += [(path, entry["where"]) for path in inputs]
    is_measuring = bool(_EARLIER[entry["stage"]])
    env = case.get("run_env" if is_measuring else "build_env", {})
    fields = {"inputs": [*inputs, *downloads], "outputs": outputs, "needs": needs, "env": env}
    fields["transitive"] = "needs" not in entry
    if "metrics" not in entry:
        return plan.add_users_command(entry["title"], command, cacheable=not is_measuring, **fields)

    if isinstance(command, str):
        plan.refuse_awkward_paths(command)
    row = _row(case, entry)
    for metric in entry["metrics"].values():
        metric.file = None if metric.file is None else located([metric.file])[0]
        (metric.folder,) = located([metric.folder])
    tops = case.target.tops.get(row.prec)
    args = CommandArgs(str(case.workdir), command, entry["metrics"], inputs, tops, outputs, blank=row)
    return plan.add_programs_timing(
        entry["title"],
        row,
        "tpu_bench.backends.command.measure:measure",
        args.to_json(),
        ["folder", "command", "metrics", "inputs", "outputs"],
        devices=tuple(map(str, plan.options.devices)),
        programs=programs_in(command),
        cores=ALL_CORES,
        alone=entry["stage"] == "run",
        **fields,
    )


STAGES: dict[str, Callable[[Plan], object]] = {stage: partial(_plan, stage) for stage in _EARLIER}
