"""The one stage of a load case: `run` starts its server, if it has one, and applies the load."""

from __future__ import annotations

from collections.abc import Callable

from tpu_bench.engine.commands import programs_in
from tpu_bench.engine.needs import is_set
from tpu_bench.engine.step import ALL_CORES
from tpu_bench.errors import InputError
from tpu_bench.plan import Plan, blank_row
from tpu_bench.results.record import LOAD, Record
from tpu_bench.stages.fetching import fetch, fetch_downloads
from tpu_bench.tree import Case


def rows(stage: str, case: Case) -> list[Record]:
    return [blank_row(case, LOAD, case.name, "-")] if stage == "run" and case.get("time", True) else []


def run(plan: Plan) -> None:
    from tpu_bench.load.config import KEY_VARIABLE, LoadArgs, read_settings  # most zoos have no load case

    case = plan.case
    for blank in rows("run", case):
        if plan.options.against:
            message = "a load case has no build for --against to alternate with; leave it out"
            raise InputError(message, case.where("load_options"))
        settings, key = read_settings(case)
        files = {
            ("dataset", "file"): settings["dataset"].get("file"),
            ("load_options", "trace"): settings["load_options"].get("trace"),
            ("tokenizer",): settings.get("tokenizer"),
        }
        inputs = fetch_downloads(plan)
        inputs += [fetch(plan, {"path": file}, case.where(*place)) for place, file in files.items() if file]
        env, requires = case.get("run_env", {}), []
        if (variable := settings["plugin_options"].get("api_key_env")) and variable not in env:
            what, where = f"the variable {variable}", case.where("plugin_options", "api_key_env")
            requires = [plan.find(what, is_set, variable, or_else=f"{what} is not set", where=where)]
        plan.add_measuring_call(
            "run",
            "tpu_bench.load.records:measure",
            LoadArgs(settings, blank=blank),
            inputs=inputs,
            env=env | {KEY_VARIABLE: key},
            requires=requires,
            secrets=(variable,) if variable else (),
            programs=programs_in(settings["server"]["command"]) if "server" in settings else (),
            cores=ALL_CORES,
            alone=True,
        )


STAGES: dict[str, Callable[[Plan], object]] = {
    "build": fetch_downloads,
    "lmdb": lambda _: None,
    "run": run,
    "precision": lambda _: None,
}
