"""Steps that prepare a portable case's data."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tpu_bench.data import PREPROCESSORS, FeedArgs, PrepareArgs, input_check
from tpu_bench.data.layout import database_files
from tpu_bench.engine.step import ALL_CORES, call
from tpu_bench.errors import InputError, Location
from tpu_bench.models import FEED_FILE
from tpu_bench.plan import Plan
from tpu_bench.stages.fetching import fetch
from tpu_bench.stages.requirements import why_missing
from tpu_bench.system.files import GIB
from tpu_bench.system.python_files import python_name
from tpu_bench.tree import Case, sources
from tpu_bench.tree.case import database_folder, input_description

DEFAULT_CALIBRATION_SAMPLES = 64
Options = dict[str, Any]


def input_options(case: Case) -> dict[str, Any]:
    preprocessor = PREPROCESSORS.get(case.get("input")["preprocess"], case.where("input", "preprocess"))
    options: dict[str, Any] = case.get("input", check=input_check(preprocessor))
    return options


def scoring_database(plan: Plan) -> Path:
    case = plan.case
    return _prepare(plan, input_options(case), input_description(case), case.where("input", "source"))


def calibration_database(plan: Plan) -> Path:
    """Return a database of only the calibration samples, so that a build never waits for a whole data set."""
    case = plan.case
    if "input" not in case:
        raise InputError("INT8 needs `input`, which says what to calibrate on", case.where("precisions"))
    options, calibration = input_options(case), case.get("calibration", {})
    source = calibration.get("source", options["source"])
    is_scored = sources.local_path(source) == sources.local_path(options["source"])
    if is_scored and source.get("smoke") and "samples" not in calibration:
        return scoring_database(plan)
    pick, hold_out = calibration.get("samples", DEFAULT_CALIBRATION_SAMPLES), is_scored and "harness" in case
    where = case.where("calibration", "source") if "source" in calibration else case.where("input", "source")
    description = {**input_description(case), "source": source, "pick": pick, "hold_out": hold_out}
    return _prepare(plan, {**options, "source": source}, description, where, pick, hold_out)


def feed_arguments(plan: Plan, facts: Path) -> tuple[tuple[FeedArgs, list[Path]] | None, str]:
    """Return the `feed` step's arguments and files, or why there are none. A timing can do without its data set."""
    case = plan.case
    if "input" not in case:
        return None, ""
    if python_name(preprocess := case.get("input")["preprocess"]):  # a broken file is no missing data set
        PREPROCESSORS.get(preprocess, case.where("input", "preprocess"))
    try:
        options = input_options(case)
        location, files, options = _fetched(plan, options, case.where("input", "source"))
    except InputError as error:
        variables = [each for each in case.get("requires", []) if "variable" in each]
        return None, next(filter(None, (why_missing(plan, each) for each in variables)), error.message)
    args = FeedArgs(facts.with_name(FEED_FILE), facts, location, options, sources.dataset_name(options["source"]))
    return (args, [facts, location, *files]), ""


def add_feed(plan: Plan, args: FeedArgs, inputs: list[Path]) -> None:
    tool = plan.software("numpy", *PREPROCESSORS.get(args.options["preprocess"]).packages)
    command = call("tpu_bench.data.feed:write_feed", args)
    fields: dict[str, Any] = {"inputs": inputs, "outputs": [args.destination], "tools": [tool], "in_toolchain": False}
    step = plan.add(
        "feed", command, folder=args.facts.parent, watched=bool(python_name(args.options["preprocess"])), **fields
    )
    plan.hold_readers(args.facts, until=step)  # a plugin's step may name only the facts, and then load the feed


def _fetched(plan: Plan, options: Options, where: Location) -> tuple[Path, list[Path], Options]:
    """Return the data set's place, its further files, and the options with the tokenizer's place."""
    source = options["source"]
    location = fetch(plan, source, where)
    files = [fetch(plan, {"path": source["labels"]}, where)] if "labels" in source else []
    files += [Path(own.file)] if (own := python_name(options["preprocess"])) else []
    if "tokenizer" in options:
        files.append(fetch(plan, options["tokenizer"], plan.case.where("input", "tokenizer")))
        options = {**options, "tokenizer": files[-1]}
    return location, files, options


def _prepare(
    plan: Plan, options: Options, description: Options, where: Location, pick: int | None = None, hold_out: bool = False
) -> Path:
    location, files, options = _fetched(plan, options, where)
    folder = database_folder(plan.case.data_dir, description)
    tool = plan.software(*PREPROCESSORS.get(options["preprocess"]).packages)
    command = call(
        "tpu_bench.data.prepare:prepare", PrepareArgs(folder, location, options, tool.answer, pick, hold_out)
    )
    fields: dict[str, Any] = {"inputs": [location, *files], "outputs": database_files(folder), "tools": [tool]}
    fields["watched"] = bool(python_name(options["preprocess"]))
    plan.add_shared(f"lmdb-{folder.name[:12]}", command, cores=ALL_CORES, memory=GIB // 2, **fields)
    return folder
