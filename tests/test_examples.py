"""The files under examples/, used as a user would."""

import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml

import toy
from support import FIXTURES, PROJECT
from timings import add_reporter

pytestmark = pytest.mark.thorough


@pytest.mark.parametrize(
    "plugin", [PROJECT / "examples/plugin", FIXTURES / "release-0.1.0/plugin"], ids=["now", "0.1.0"]
)
def test_an_outside_package_adds_a_backend_a_harness_and_a_report_format(zoo, tmp_path, plugin):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", tmp_path / "site", plugin], check=True)
    zoo.env["PYTHONPATH"] = str(tmp_path / "site")
    zoo.write("config.yaml", "targets: {numpy: {backend: reference}}\ndefault_target: numpy")
    gate = {"metric": "clear_wins", "at_least": "70%"}
    toy.add_scored_case(zoo, wrong=4, harness={"type": "margin", "gap": 0.1}, expect=[gate])
    zoo.run("run")
    assert float(zoo.table()[0]["time(ms)"]) > 0
    zoo.run("precision", "-t", "numpy,cpu")
    assert [(row["target"], row["clear_wins"]) for row in zoo.table("margin")] == [
        ("numpy", "75.00%"),
        ("cpu", "75.00%"),
    ]
    zoo.run("precision", "--set", "harness.gap=100", code=1)
    zoo.run("report", "--txt")
    assert (zoo.root / "report.txt").read_text().startswith("Failed: ")


def test_the_nightly_passes_then_fails_on_a_regression_and_on_a_lost_shard(zoo, tmp_path):
    jobs = yaml.safe_load((PROJECT / "examples/nightly.yml").read_text())["jobs"]

    def job(name, folder, **env):
        """This installation stands in for the job's own."""
        (folder / ".venv").symlink_to(sys.prefix)
        (script,) = [step["run"] for step in jobs[name]["steps"] if step.get("name") == name.title()]
        env = {**zoo.env, **env, "GITHUB_STEP_SUMMARY": str(folder / "summary")}
        return subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=folder, env=env).returncode

    def night(name, shards=jobs["measure"]["strategy"]["matrix"]["shard"]):
        codes = []
        for shard in shards:
            checkout = shutil.copytree(zoo.root, tmp_path / f"{name}-{shard}")
            codes.append(job("measure", checkout, SHARD=f"{shard}/3", GITHUB_RUN_ID=name))
            shutil.copytree(checkout / "output/runs", tmp_path / name / f"tonight/shard-{shard}")
        codes.append(job("judge", tmp_path / name))
        tests = ElementTree.parse(tmp_path / name / "results.xml").iter("testcase")
        return codes, [test.get("name") for test in tests if test[0].tag in ("failure", "error")]

    for name in "abc":
        add_reporter(zoo, name, 10)
    toy.add_scored_case(zoo, time=False)
    assert night("first") == ([0, 0, 0, 0], [])
    shutil.copytree(tmp_path / "first/tonight", zoo.root / "baseline")
    zoo.write("b/FP32.txt", "20\n")
    codes, failed = night("slower")
    assert (sorted(codes[:3]), codes[3], failed) == ([0, 0, 1], 1, ["b FP32 cpu time"])
    assert "b FP32 cpu" in (tmp_path / "slower/summary").read_text()
    assert os.path.getsize(tmp_path / "slower/report.html")
    zoo.write("b/FP32.txt", "10\n")
    assert night("lost", [1, 3]) == ([0, 0, 1], ["shard 2/3 of `run`", "shard 2/3 of `precision`"])
