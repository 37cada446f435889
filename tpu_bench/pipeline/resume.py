"""`--rerun-failed`: continues a stage's newest run group, with its options, on the cases that have not passed."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from tpu_bench.errors import InputError, note, short_path
from tpu_bench.pipeline.options import RULES, Options, flag_of
from tpu_bench.results.group_results import GroupResults, read_group
from tpu_bench.results.groups import RunGroup, grouped
from tpu_bench.results.history import PREVIOUS
from tpu_bench.results.owed import CaseId, Owed
from tpu_bench.results.run import Run, runs_folder, runs_in
from tpu_bench.system.redaction import redact
from tpu_bench.tree import BuildTree, Selected
from tpu_bench.verdict.judge import judge
from tpu_bench.verdict.judgements import RUN, SHARD

# A rerun may repeat these, but not change them: its rows must mean what the group's other rows do.
_FIXED = ("mlir", "num_core", "time", "limit", "estimate", "cmodel", "use_cache", "parallel", "against", "group")
_USUAL = (
    "board",
    "devices",
    "timeout",
    "with_tag",
    "without_tag",
    "model_name",
)  # it takes these unless it has its own
_TYPES = {"against": Path, "devices": tuple}


@dataclass(frozen=True)
class Rerun:
    group: RunGroup
    results: GroupResults
    options: Options  # those that were given, with the group's
    targets: frozenset[str]  # to narrow it to, in lower case
    retried: list[str]  # the broken configs that it has read again

    @cached_property
    def unsettled(self) -> set[CaseId]:
        """The cases that have not passed. An interruption may also have come before doubtful timings were retaken."""
        judgements = judge([replace(self.results, rules=self.options.rules())]).judgements
        open_ones = (x for x in judgements if x.exit_code or (x.needs_samples and self.results.unfinished))
        return {case for each in open_ones if each.kind not in (RUN, SHARD) for case in each.cases}

    def adds_nothing(self, run: Run, owed: Owed) -> bool:
        last = self.group.runs[-1]
        is_same = (run.tags, run.rules, run.compared_with) == (last.tags, last.rules, last.compared_with)
        return is_same and not (owed.cases or owed.broken or owed.mended or self.group.unfinished)


def stored_name(baseline: str) -> str:
    return os.path.abspath(baseline) if baseline != PREVIOUS and os.path.exists(baseline) else baseline


def options_to_keep(options: Options, root: Path) -> dict[str, Any]:
    kept = {name: value for name in (*_FIXED, *_USUAL, "target") if (value := getattr(options, name))}
    if options.num_core == 1:
        del kept["num_core"]
    if options.set:
        kept |= {"set": list(map(redact, options.set)), "folder": os.path.relpath(os.getcwd(), root)}
    return dict(msgspec.to_builtins(kept, enc_hook=str))


def rerun_of(stage: str, options: Options, outdir: Path, root: Path) -> Rerun:
    if not (groups := [each for each in grouped(runs_in(runs_folder(outdir, stage))) if each.stage == stage]):
        raise InputError(f"--rerun-failed: `{stage}` has not run in {short_path(outdir)} yet")
    results = read_group(group := groups[-1])
    if results.damage or results.recorded:
        why = results.damage or "tpu-bench 0.1.0 made it, and did not write down what it owed"
        raise InputError(f"--rerun-failed cannot continue {group.label}: {why}; start a new run")
    last, kept = group.runs[-1], group.runs[-1].options

    fixed = {name: kept.get(name) for name in _FIXED}
    if last.compared_with:
        rules = dict(zip(RULES, last.rules.of_comparison, strict=True))
        fixed |= {"baseline": last.about.get("baseline"), **rules}
    inherited = {name: kept[name] for name in _USUAL if name in kept and not getattr(options, name)}
    inherited |= {name: value for name, value in fixed.items() if value is not None}
    inherited = {name: _TYPES[name](value) if name in _TYPES else value for name, value in inherited.items()}
    for name in fixed:
        given = stored_name(options.baseline) if name == "baseline" and options.baseline else getattr(options, name)
        if given not in (None, (), inherited.get(name, 1 if name == "num_core" else None)) and given is not False:
            raise _conflict(group, flag_of(name))
    if others := {*map(str.lower, options.target)} - {*map(str.lower, (*last.kind[1:], *group.scope.targets))}:
        raise _conflict(group, f"--target {min(others)}")
    if last.compared_with:
        note(f"comparing with {short_path(last.compared_with)}, as the last `{stage}` did")
    tags = tuple(dict.fromkeys([*(tag for run in group.runs for tag in run.tags), *options.tag]))
    whole = replace(
        options,
        **inherited,
        set=_assignments(options, group, root),
        target=tuple(kept.get("target", ())),
        tag=tags,
        strict=options.strict or results.rules.strict,
    )
    return Rerun(group, results, whole, frozenset(map(str.lower, options.target)), [])


def _conflict(group: RunGroup, flag: str) -> InputError:
    return InputError(
        f"--rerun-failed continues {group.label}, and cannot change its {flag}; drop it, or start a new run"
    )


def _assignments(options: Options, group: RunGroup, root: Path) -> tuple[str, ...]:
    kept = group.runs[-1].options
    given = {redact(text): text for text in options.set}
    if other := next((text for text in given if text not in kept.get("set", ())), None):
        raise _conflict(group, f"--set ({other})")
    folder = root / str(kept.get("folder", "."))
    for text in kept.get("set", ()):
        key, _, value = text.partition("=")
        if "***" in text and text not in given:
            raise InputError(f"--rerun-failed: `--set {key}` holds a secret, which was not kept; give it again")
        if value and os.path.exists(folder / value) and os.path.realpath(folder / value) != os.path.realpath(value):
            raise InputError(f"--rerun-failed: `--set {text}` starts at {os.path.normpath(folder)}; run it from there")
    return tuple(given.get(text, text) for text in kept.get("set", ()))


def select_failures(rerun: Rerun, tree: BuildTree) -> Selected:
    """A case that is gone from the zoo is not selected, and so keeps its outcome."""
    root, options = f"{tree.zoo.root}/", rerun.options
    wanted = rerun.unsettled
    configs, names = {case.config for case in wanted}, {case.name for case in wanted if not case.config}
    files = sorted({file for file, name in tree.names() if file.removeprefix(root) in configs or name in names})
    if not files:
        return Selected()
    selection = options.selection()
    if not options.chooses_cases:
        selection = replace(selection, models=files, sharding=None)
    selected = tree.select(selection, is_rerun=True)

    broken = {each.config for each in rerun.results.broken}
    rerun.retried.extend(config for file in selected.files if (config := file.removeprefix(root)) in broken)
    places = {case[:3] for case in wanted if not rerun.targets or case.target in rerun.targets}
    cases = [
        case
        for case in selected.cases
        if case.file.removeprefix(root) in broken
        or any((case.name, case.target.name.lower(), shape) in places for shape in (case.shape_key, None))
    ]
    still_broken = {file: error for file, error in selected.broken.items() if file in files}
    if not cases and not still_broken and not rerun.retried and (options.chooses_cases or rerun.targets):
        raise InputError("--rerun-failed: none of last time's failures is selected")
    return Selected(cases, still_broken)
