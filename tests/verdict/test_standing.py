"""A failure stands until a later run replaces it: what `report`, `compare` and `clean` make of a whole history."""

import resource
import shutil

import pytest

from timings import TIME, add_reporter

pytestmark = pytest.mark.thorough
GATE = {"metric": "time", "at_most": 20}


def test_compare_of_an_outdir_counts_what_an_earlier_run_left_failing(zoo):
    for name in "ab":
        add_reporter(zoo, name, 10)
    zoo.run("run", "-o", "old")
    zoo.write("a/FP32.txt", "crash")
    zoo.run("run", code=1)
    earlier = zoo.json("history")[0]["id"]
    zoo.run("run", "b")
    assert f"FAILED a/cpu/run-1 in {earlier}" in zoo.error("compare", "old", "output", code=1)
    zoo.run("report", "output", "--exit-code", code=1)


def test_a_skip_does_not_replace_a_failure(zoo):
    add_reporter(zoo, "a", 50, expect=GATE, requires=[{"path": "$(root)/sdk", "how": "mount it"}])
    add_reporter(zoo, "b", 10)
    sdk = zoo.write("sdk", "")
    zoo.run("run", code=1)
    sdk.unlink()
    zoo.run("run")
    assert "other runs: a cpu" in zoo.json("report", "--exit-code", code=1)["summary"]


def test_a_run_that_sets_other_shapes_does_not_replace_a_failure(zoo):
    zoo.case("a", shapes=[[1], [8]], commands={"run": [{"command": "cat $(home)/$(batch_size)", "metrics": TIME}]})
    zoo.write("a/1", "10")
    zoo.run("run", code=1)
    zoo.run("run", "--set", "shapes=[[1]]")
    for side in ([], ["output/runs"]):
        zoo.run("report", *side, "--exit-code", code=1)
    zoo.write("a/8", "10")
    zoo.run("run")
    zoo.run("report", "--exit-code")


def test_a_missing_shard_stands_until_its_cases_have_run(zoo):
    for name in "ab":
        add_reporter(zoo, name, 10)
    zoo.run("run", "--shard", "1/2")
    zoo.run("run", "a")
    assert "shard 2/2" in zoo.json("report", "--exit-code", code=1)["summary"]
    zoo.run("run", "b")
    zoo.run("report", "--exit-code")


def test_a_case_that_is_now_ignored_no_longer_fails_a_report(zoo):
    add_reporter(zoo, "a", 10)
    add_reporter(zoo, "b", "crash")
    zoo.run("run", code=1)
    add_reporter(zoo, "b", "crash", ignore=True)
    zoo.run("run")
    zoo.run("report", "--exit-code")


def test_a_report_on_one_target_leaves_out_the_failures_of_another(zoo):
    zoo.case("a", commands={"run": [{"command": "test $(target) = cpu && echo 1", "metrics": TIME}]})
    zoo.run("run", "-t", "cpu,iree", code=1)
    zoo.run("run", "-t", "cpu")
    zoo.run("report", "--exit-code", code=1)
    zoo.run("report", "--exit-code", "--target", "cpu")
    assert "has no row for cuda" in zoo.error("report", "--exit-code", "--target", "cuda")


def test_a_run_that_could_write_nothing_does_not_fail_reports_for_ever(zoo):
    add_reporter(zoo, "a", 10)
    zoo.run("run", code=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))
    zoo.run("report", "--exit-code", code=2)
    zoo.run("run", "a")
    zoo.run("clean", "--history", 0)
    zoo.run("run", "a")
    zoo.run("report", "--exit-code")


def test_clean_keeps_the_run_that_mended_a_tagged_failure(zoo):
    add_reporter(zoo, "a", "crash")
    add_reporter(zoo, "b", 10)
    zoo.run("run", "--tag", "v1", code=1)
    zoo.write("a/FP32.txt", "10")
    for name in "ab":
        zoo.run("run", name)
    assert "it has mended what failed in" in zoo.run("clean", "--history", 1).stderr
    zoo.run("report", "--exit-code")


def test_a_shard_that_is_run_again_keeps_the_rerun_of_the_others(zoo):
    for name in "ab":
        add_reporter(zoo, name, "crash")
    for number in (1, 2):
        zoo.run("run", "--shard", f"{number}/2", "--group", "job", code=1)
    for name in "ab":
        zoo.write(f"{name}/FP32.txt", "10")
    zoo.run("run", "--rerun-failed")
    zoo.run("run", "--shard", "1/2", "--group", "job")
    zoo.run("report", "--exit-code")


def test_a_tagged_run_that_passes_without_a_case_takes_it_out_of_the_tag(zoo):
    for name in "ab":
        add_reporter(zoo, name, 10)
    zoo.run("run", "--tag", "good")
    shutil.rmtree(zoo.root / "b")
    for flags, code in ((["--baseline", "good"], 1), ([], 0)):
        zoo.run("run", "--tag", "good", *flags, code=code)
        zoo.run("run", "--baseline", "good", code=code)
    zoo.run("run", "a", "--tag", "good")
    zoo.run("run", "--baseline", "good")


def add_failure_on_iree(zoo, name, **keys):
    zoo.case(name, commands={"run": [{"command": "test $(target) != iree && echo 1", "metrics": TIME}]}, **keys)


@pytest.mark.parametrize("side", [[], ["rc"], ["output"], ["output/runs"]], ids=str)
class TestEverySideAgrees:
    def test_that_a_missing_shard_stands(self, zoo, side):
        add_reporter(zoo, "a", 10)
        add_reporter(zoo, "b", 10, runs_on="iree")
        zoo.run("run", "--shard", "1/2", "--tag", "rc")
        for name, code in (("a", 1), ("b", 0)):
            zoo.run("run", name, "--tag", "rc")
            zoo.run("report", *side, "--exit-code", code=code)

    def test_that_a_vanished_case_stands(self, zoo, side):
        for name in "ab":
            add_reporter(zoo, name, 10)
        zoo.run("run", "-o", "old")
        shutil.rmtree(zoo.root / "b")
        for selection, code in (("--full", 1), ("a", 0)):
            zoo.run("run", selection, "--baseline", "old", "--tag", "rc", code=code)
        zoo.run("report", *side, "--exit-code", code=1)

    def test_that_a_broken_config_replaces_no_result(self, zoo, side):
        add_failure_on_iree(zoo, "a")
        zoo.run("run", "-t", "cpu,iree", "--tag", "rc", code=1)
        zoo.write("a/config.yaml", "commands: [")
        zoo.run("run", "--tag", "rc", code=2)
        add_failure_on_iree(zoo, "a")
        zoo.run("run", "--tag", "rc")
        zoo.run("report", *side, "--exit-code", code=1)

    def test_that_a_deleted_case_no_longer_fails(self, zoo, side):
        add_reporter(zoo, "a", 10)
        add_failure_on_iree(zoo, "b", runs_on="iree")
        zoo.run("run", "--tag", "rc", code=1)
        shutil.rmtree(zoo.root / "b")
        zoo.run("run", "--tag", "rc")
        zoo.run("report", *side, "--exit-code")


def test_a_run_of_another_zoo_replaces_nothing(zoo):
    for name, ms in (("one", "crash"), ("two", 10)):
        zoo.write(f"{name}/config.yaml", "default_target: cpu\n")
        add_reporter(zoo, f"{name}/of-{name}", ms)
        zoo.run("run", cwd=name, code=int(ms == "crash"))
    zoo.run("report", "one/output", "two/output", "--exit-code", code=1)


@pytest.mark.parametrize(
    ("flags", "code"),
    [(["a", "--set", "other=1"], 1), (["--full", "--set", "expect=[]"], 1), (["a", "--set", "sdk=2"], 0), (["a"], 0)],
    ids=["a new key", "no gates", "another value", "no settings"],
)
def test_a_trial_does_not_replace_a_failure(zoo, flags, code):
    add_reporter(zoo, "a", 50, expect=GATE, sdk=0, other=0)
    zoo.run("run", "--set", "sdk=1", code=1)
    zoo.write("a/FP32.txt", "10")
    zoo.run("run", *flags)
    zoo.run("report", "--exit-code", code=code)


def test_a_regression_that_only_a_report_finds_stands_too(zoo):
    add_reporter(zoo, "b", 10)
    for ms in (10, 99):
        add_reporter(zoo, "a", ms)
        zoo.run("run")
    zoo.run("run", "b")
    for flags in ([], ["--baseline", "previous"]):
        zoo.run("report", *flags, "--exit-code", code=1)
    zoo.run("compare", "previous", "output", code=1)


def test_a_mended_config_is_replaced_on_the_target_that_it_turns_out_to_have(zoo):
    add_reporter(zoo, "a", 10)
    zoo.write("b/config.yaml", "commands: [")
    zoo.run("run", code=2)
    add_reporter(zoo, "b", 10, runs_on="iree")
    zoo.run("run")
    zoo.run("report", "--exit-code")


def test_a_report_on_a_target_takes_its_newest_run(zoo):
    add_reporter(zoo, "a", 10)
    for targets in ("cpu", "cpu,iree", "openvino"):
        zoo.run("run", "-t", targets)
    assert [row["target"] for row in zoo.json("report", "-t", "iree", "--exit-code")["records"]] == ["iree"]
    assert "has no row for opnvino" in zoo.error("report", "-t", "cpu,opnvino", "--exit-code")


def test_shards_in_outdirs_of_their_own_can_take_a_case_out_of_a_tag(zoo):
    def night(*flags):
        for number in (1, 2):
            zoo.run("run", "--shard", f"{number}/2", "-o", f"jobs/{number}", *flags)

    for name in "abc":
        add_reporter(zoo, name, 10)
    night("--tag", "good")
    shutil.rmtree(zoo.root / "c")
    night("--tag", "good")
    night("--baseline", "good")
