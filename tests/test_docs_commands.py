"""Runs each `sh` block of the manual, page by page, in a folder that holds what the page takes for granted.

A block that cannot run here follows `<!-- not run: WHY -->`.
"""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

import llm
import toy
from farm import free_port
from support import PROJECT
from timings import add_reporter


def blocks(page):
    found = re.findall(r"(<!-- not run: .+ -->\n)?```(sh|yaml)\n((?s:.*?))```", (PROJECT / page).read_text())
    return [(language, text) for excuse, language, text in found if not excuse]


PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in PROJECT.glob("docs/*.md"))]


def steady_zoo(zoo):
    """Its numbers repeat, as a toy model's real timings would not."""
    for name in ("a", "b"):
        add_reporter(zoo, name, 10)


def readme(zoo):
    toy.save_model(zoo.root / "model.onnx")
    zoo.write("config.yaml", "default_target: cpu\nprocesses: 1\ntime_rounds: 3\n")
    # What `init` made has been timed once by then.
    return {"tpu-bench run --full --tag": "rm -r model; tpu-bench run --full --tag"}


def first_model(zoo):
    for name in ("config.yaml", "a/config.yaml", "b/config.yaml"):
        (zoo.root / name).unlink()
    toy.save_model(zoo.root / "model.onnx", shape=(1, 3, 224, 224))
    toy.save_images(zoo.root / "images")
    # The second run is held to the first, strictly, and a busy machine must not leave that inconclusive.
    return {"tpu-bench run model": "tpu-bench run model --set processes=1 --threshold 9999%"}


def training(zoo):
    rows = [{"learning/loss": 2, "perf/step_time_seconds": 0.3, "eval/accuracy": 0.95}] * 100
    zoo.write("metrics.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))


def targets(zoo):
    toy.add_case(zoo, "resnet50")


def tpu_perf(zoo):
    zoo.case("m", deploy="true")


def cluster(zoo):
    port = free_port()
    return {"dask scheduler": f"dask scheduler --port {port}", "8786": str(port)}


PREPARATIONS = {
    "README.md": readme,
    "docs/first-model.md": first_model,
    "docs/training.md": training,
    "docs/targets.md": targets,
    "docs/from-tpu-perf.md": tpu_perf,
    "docs/cluster.md": cluster,
}


@pytest.mark.thorough
@pytest.mark.parametrize("page", [page for page in PAGES if "sh" in dict(blocks(page))])
def test_the_commands_of_a_page_work(zoo, page):
    steady_zoo(zoo)
    changes = PREPARATIONS.get(page, steady_zoo)(zoo) or {}
    zoo.env["PATH"] = f"{os.path.dirname(sys.executable)}:{zoo.env['PATH']}"
    with llm.serving(llm.with_slots(2)) as port:
        for language, text in blocks(page):
            for old, new in changes.items():
                text = text.replace(old, new)
            if language == "sh":
                run(zoo, text)
            elif page == "docs/first-model.md":
                config = yaml.safe_load((zoo.root / "model/config.yaml").read_text())
                zoo.case("model", **config | yaml.safe_load(text))
            elif page == "docs/load.md":
                config = yaml.safe_load(text.replace("8000", str(port)))
                config["load_options"] |= {"duration": 1, "search_up_to": 4, "max_lag": 5000}
                zoo.case(".", **config | {"slo": dict.fromkeys(config["slo"], 5000)})


def run(zoo, script):
    with subprocess.Popen(["bash", "-e", "-c", script], cwd=zoo.root, env=zoo.env, start_new_session=True) as shell:
        try:
            assert shell.wait(300) == 0, script
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # what it left in the background
