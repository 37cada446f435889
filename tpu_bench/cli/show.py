"""`tpu-bench show`"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from typing import Any

from tpu_bench.cli import flags
from tpu_bench.cli.output import case_data, print_json, report_broken
from tpu_bench.errors import InputError
from tpu_bench.system.redaction import redact, remember_secrets
from tpu_bench.tree import Case, keys
from tpu_bench.tree.config_file import targets_in


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_selection_flags(parser)
    flags.add_json_flag(parser)


def main(args: argparse.Namespace) -> int:
    options = flags.options_from(args)
    tree = options.tree()
    selected = tree.select(options.selection())
    shown = [(case, dict(_values(case, tree.zoo.targets.lower_case_names))) for case in selected.cases]
    if args.json:
        print_json([case_data(case) | {"values": values} for case, values in shown])
    else:
        print(redact("\n\n".join("\n".join(_lines(case, values)) for case, values in shown)))
    return report_broken(selected.broken)


def _values(case: Case, targets: frozenset[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for key, node in case.settings.items():
        if key in keys.ROOT or key in keys.PRESETS or not targets.isdisjoint(targets_in(key)):
            continue
        try:
            entry = {"value": case.expand(node).plain()}
        except InputError as error:  # no mistake, unless a command uses it as it stands
            entry = {"value": node.plain(), "unexpanded": error.message}
        remember_secrets(key, entry["value"])
        yield key, entry | {"origin": str(node.where)}
    for key, value in case.presets.items():
        if key not in case.settings and not isinstance(value, InputError):
            yield key, {"value": value, "origin": "preset"}


def _lines(case: Case, values: dict[str, dict[str, Any]]) -> Iterator[str]:
    yield f"# {case.label} ({case.kind.value})"
    for key, entry in values.items():
        remark = f"; not expanded: {entry['unexpanded']}" if "unexpanded" in entry else ""
        yield f"{key}: {json.dumps(entry['value'], ensure_ascii=False)}  # {entry['origin']}{remark}"
