"""Lists what a program can depend on: surface.py [PYTHON] >tests/fixtures/release-X/surface.txt

A release's list is made once, with that release's Python, and never again.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import toy
from support import Zoo

# Run by the installation's own Python. It prints each public attribute, and each parameter with its place.
# A plugin is given its Plan, and makes none.
_NAMES = """
import dataclasses, inspect, pkgutil, sys
def show(name, value):
    print("name", name)
    if inspect.isfunction(value) or inspect.ismethod(value) or inspect.isclass(value):
        for place, each in enumerate(inspect.signature(value).parameters.values() if name[-5:] != ":Plan" else ()):
            is_positional = each.kind is each.POSITIONAL_OR_KEYWORD and each.default is each.empty
            print("name", name, each.name, place if is_positional else "")
for name in sys.argv[1:]:
    show(name, value := pkgutil.resolve_name(name))
    fields = getattr(value, "__annotations__", {}) if inspect.isclass(value) else {}
    for each in sorted({*dir(value), *fields} - set(dir(tuple))):
        member = getattr(value, each, None)
        home = str(getattr(member, "__module__", "tpu_bench"))
        is_imported = inspect.ismodule(member) or not home.startswith("tpu_bench")
        if not each.startswith("_") and not (inspect.ismodule(value) and is_imported):
            show(f"{name}.{each}", None if inspect.isclass(member) else member)
"""
_PROMISED = (
    *(
        "monitoring",
        "worker",
        "tree:BuildTree",
        "tree:Selection",
        "tree:Case",
        "tree.zoo:Zoo",
        "tree.checks",
        "plan:Plan",
    ),
    *(f"backends:{name}" for name in ("Backend", "Model", "Variant", "Inference", "Finding")),
    *("backends.in_process:InProcessBackend", "backends.session", "backends.session:Session", "backends.onnx_file"),
    *("harness:Harness", "harness:Answer", "harness:chosen_output", "data:Preprocessor", "load.protocols:Protocol"),
    *(f"results.record:{name}" for name in ("Metric", "Record", "save_records", "HIGHER", "LOWER", "SHARE")),
)
# Its fields are known only on an instance, which a report format gets.
_PROBE = """
def render(findings):
    parts = {"": findings, ".side": findings.side, ".comparison": findings.comparison}
    parts |= {".change": findings.changes[0], ".gate": findings.gates[0], ".failure": findings.failures[0]}
    parts |= {".run": findings.side.runs[0]}
    internal = {"of", "from_json", "was_to_measure", "suspects", "open", "save", "part", "records", "completes"}
    names = (f"findings{part}.{x}" for part, each in parts.items() for x in {*dir(each)} - internal - {*dir(tuple)})
    return "".join(f"name {name}\\n" for name in names if "._" not in name).encode()
"""
_USERS_KEYS = ("hits", "machine", "tools", "curves", "errors", "properties")  # their own keys are data


def json_fields(value, path):
    yield f"field {path} {type(value).__name__.replace('int', 'float')}" if value is not None else f"field {path}"
    yield f"field {path}"
    if isinstance(value, list):
        yield from (line for each in value if isinstance(each, dict) for line in json_fields(each, f"{path}[]"))
    elif isinstance(value, dict) and path.rpartition(".")[2] not in _USERS_KEYS:
        yield from (line for key, each in value.items() for line in json_fields(each, f"{path}.{key}"))


def config_keys(schema, path):
    for name, inner in schema.get("properties", {}).items():
        yield f"key {path}.{name}"
        yield from config_keys(inner, f"{path}.{name}")
    others = [schema.get(word) for word in ("items", "then", "additionalProperties")]
    for inner in (*others, *schema.get("anyOf", ()), *schema.get("allOf", ())):
        yield from config_keys(inner, path) if isinstance(inner, dict) else ()


def commands_and_flags(zoo):
    for command in [*re.findall(r"^  ([a-z-]+) ", zoo.run("--help").stdout, re.MULTILINE), "make_lmdb"]:
        if not command.startswith("-"):
            usages = re.findall(r"^  (-\S.*?)(?:  |$)", zoo.run(command, "--help").stdout, re.MULTILINE)
            for usage in usages:
                takes = "[VALUE]" if re.search(r"^\S+ \[", usage) else "VALUE" if re.search(r"[^,] ", usage) else ""
                yield from (f"flag {command} {flag} {takes}" for flag in re.findall(r"(?:^|, )(-[\w-]+)", usage))


def outputs(zoo):
    toy.add_scored_case(zoo, precisions=["FP32", "INT8"], processes=2, calibration={"samples": 4})
    zoo.write("config.yaml", "default_target: cpu\nexpect: {metric: time, below: 1000}")
    zoo.case("broken", commands={"run": [{"command": "echo no; false", "metrics": {"time": {"wall_time": True}}}]})
    zoo.write("metrics.jsonl", '{"step": 1, "learning/loss": 1}\n')
    for name in ("stand_alone.log", "tr0.log"):
        zoo.write(f"logs/{name}", "Epoch: 0, Step: 1, Loss: 0.5\n")
    load = {
        "plugin": "dummy_plugin",
        "plugin_options": {"streaming": True},
        "load_options": {"concurrency": 1, "duration": 1},
        "slo": {"ttft": 5000},
    }
    load |= {
        "dataset": {"synthetic": {"input_tokens": 4, "output_tokens": 4}},
        "expect": {"metric": "success_rate", "above": 0},
    }
    zoo.write("logs/load.yaml", json.dumps(load))
    for words, code in {
        "list": 0,
        "show toy": 0,
        "check": 0,
        "doctor": 0,
        "build toy --dry-run": 0,
        "lmdb toy": 0,
        "run toy --tag good --shard 1/1": 0,
        "precision toy": 0,
        "run --baseline good --threshold 9999% --report report.json --events events.jsonl": 1,
        "compare good good": 0,
        "run --rerun-failed": 1,
        "history": 0,
        "report": 0,
        "assert final_loss metrics.jsonl 2 1": 0,
        "parity logs --atol 1 --standalone-log stand_alone.log --trainer-logs tr{N}.log": 0,
        "load -c logs/load.yaml": 0,
    }.items():
        yield from json_fields(zoo.json(*words.split(), code=code), words.split()[0])
        if "--report" in words:
            yield from json_fields(json.loads((zoo.root / "report.json").read_text()), "--report")
            yield from json_fields([*map(json.loads, (zoo.root / "events.jsonl").read_text().splitlines())], "--events")
    for table in ("stats", "topk"):
        yield from (f"column {table} {place} {name}" for place, name in enumerate(zoo.table(table)[0]))

    zoo.write(".site/probe.py", _PROBE)
    zoo.write(".site/probe-1.dist-info/METADATA", "Name: probe\nVersion: 1\n")
    zoo.write(".site/probe-1.dist-info/entry_points.txt", "[tpu_bench.report]\nprobe = probe:render\n")
    zoo.env["PYTHONPATH"] = str(zoo.root / ".site")
    zoo.run("report", "--probe")
    yield from (zoo.root / "report.probe").read_text().splitlines()


def surface(python, folder):
    zoo = Zoo(folder / "zoo", TPU_BENCH_CACHE=folder / "cache")
    zoo.command = [python, "-m", "tpu_bench"]
    promised = [f"tpu_bench.{name}" for name in _PROMISED]
    names = subprocess.check_output([python, "-c", _NAMES, *promised], cwd=folder, text=True).splitlines()
    keys = config_keys(json.loads(zoo.run("schema").stdout), "")
    return sorted({line.strip() for line in (*names, *commands_and_flags(zoo), *keys, *outputs(zoo))})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(*surface([*sys.argv, sys.executable][1], Path(scratch)), sep="\n")
