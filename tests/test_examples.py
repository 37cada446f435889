"""The files under examples/, used as a user would."""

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


def test_the_nightly_keeps_its_history_and_survives_the_removal_of_a_model(zoo, tmp_path):
    workflow = yaml.safe_load((PROJECT / "examples/nightly.yml").read_text())
    scripts = {step["name"]: step["run"] for step in workflow["jobs"]["measure"]["steps"] if "run" in step}

    def job(name, is_pull_request=False):
        """A fresh checkout, with the cache restored. This installation stands in for the job's own."""
        checkout, kept = tmp_path / "checkout", workflow["env"]["KEPT"].split()
        shutil.rmtree(checkout, ignore_errors=True)
        shutil.copytree(zoo.root, checkout, ignore=lambda *_: kept)
        (checkout / ".venv").symlink_to(sys.prefix)
        for folder in (tmp_path / "saved").glob("*"):
            shutil.copytree(folder, checkout / folder.name)
        env = {**zoo.env, "GITHUB_STEP_SUMMARY": str(tmp_path / f"{name}.md"), "TPU_BENCH_CACHE": f"{checkout}/.cache"}
        shell = ["bash", "-eo", "pipefail", "-c"]
        codes = [subprocess.run([*shell, scripts[x]], cwd=checkout, env=env).returncode for x in ("Measure", "Report")]
        shutil.copytree(checkout / "output/runs", tmp_path / name / "runs")
        for folder in (x for x in kept if (checkout / x).exists() and not is_pull_request):
            shutil.copytree(checkout / folder, tmp_path / "saved" / folder, dirs_exist_ok=True)
        tests = ElementTree.parse(checkout / "output/results.xml").iter("testcase")
        return codes, [test.get("name") for test in tests if test[0].tag in ("failure", "error")]

    zoo.write("config.yaml", "baseline: accepted\nstrict: true\ndefault_target: cpu\ntoolchains: {pinned: {}}")
    for name in "ab":
        add_reporter(zoo, name, 10)
    toy.add_scored_case(zoo, time=False)
    assert job("first") == ([0, 0], [])
    zoo.write("a/FP32.txt", "20\n")
    assert job("slower") == ([1, 0], ["a FP32 cpu time"])
    assert "a FP32 cpu" in (tmp_path / "slower.md").read_text()
    shutil.rmtree(zoo.root / "b")
    assert sorted(job("proposed", is_pull_request=True)[1]) == ["a FP32 cpu time", "b FP32 cpu time"]
    zoo.run("accept", "a", "b", "--from", tmp_path / "proposed/runs", "--why", "a is exact now, and replaces b")
    assert job("accepted") == ([0, 0], [])
