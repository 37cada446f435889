import json
import shutil
import subprocess

import pytest

import toy
from support import FIXTURES, Zoo
from timings import add_reporter, save_run, timing

TPU_PERF_CSV = "name,prec,shape,gops,time(ms),mac_utilization\nm,FP32,1x3,8.2,{},12.00%\n"


@pytest.mark.thorough
def test_a_night_is_kept_and_compared_with_the_one_before(zoo):
    add_reporter(zoo, "a", 10)
    add_reporter(zoo, "b", 10)
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "zoo"]):
        subprocess.run([*git, *words], cwd=zoo.root, check=True, capture_output=True)
    assert "no run of the same stage" in zoo.error("run", "--baseline", "previous", "--tag", "v1")
    zoo.write("a/FP32.txt", "10.6")
    result = zoo.run("run", "--baseline", "previous", code=1)
    assert "regression  a FP32 cpu  time    10 ms  10.6 ms  +6.0%   1 and 2 runs" in result.stdout

    first, second = zoo.json("history")
    assert (first["tags"], len(first["about"]["commit"]), second["about"]["commit"][40:]) == (["v1"], 40, "-dirty")
    zoo.run("compare", "v1", second["id"], "--threshold", "7%")
    assert "'v2' is no run, tag, folder or file; did you mean 'v1'" in zoo.error("run", "--baseline", "v2")

    # b lies outside the one selection, and has vanished from the other.
    assert "1 row: not compared" in zoo.run("run", "a", "--baseline", "latest").stdout
    shutil.rmtree(zoo.root / "b")
    assert "vanished  b FP32 cpu" in zoo.run("run", "--baseline", second["id"], code=1).stdout

    zoo.run("clean")
    assert len(zoo.json("history")) == 4
    zoo.run("clean", "--history", 1)
    assert [run["tags"] for run in zoo.json("history")] == [["v1"], []]


@pytest.mark.thorough
def test_suspects_are_timed_again_and_two_builds_alternate(zoo):
    toy.add_case(zoo, processes=3, time_rounds=60, shapes=[[1, 3, 16, 16]], threads=1)
    zoo.run("run", "-o", "old")
    toy.save_model(zoo.root / "toy/model.onnx", convolutions=40)
    result = zoo.json("run", "--against", "old", "--set", "processes=2", "--strict", code=1)
    (record,), (change,) = result["records"], result["comparison"]["changes"]
    assert len(record["against"]) == len(record["yardstick"]) == len(record["samples"]) == 6 and change["change"] > 1
    assert (zoo.table()[0]["processes"], zoo.table()[0]["rounds"]) == ("6", "360")
    assert "--against: there is no" in zoo.error("run", "--against", "toy", code=1)


def test_a_command_case_alternates_with_the_other_outdir_s_build(zoo):
    run = {"command": "cat built; pwd >> $(root)/order", "metrics": {"time": {"regex": "(.+)", "unit": "ms"}}}
    zoo.case("c", ms=10, processes=2, commands={"build": "echo $(ms) > built", "run": [run]})
    zoo.run("build", "-o", "old")
    assert "-50.0%" in zoo.run("run", "--against", "old", "--set", "ms=5").stdout
    assert [line.split("/")[-3] for line in (zoo.root / "order").read_text().split()] == [
        "output",
        "old",
        "old",
        "output",
    ]


def test_a_damaged_run_is_skipped_and_a_copied_one_opens_anywhere(zoo, tmp_path):
    runs = [save_run(zoo.out, day, [timing(ms=ms, seed=day)]) for day, ms in enumerate((10, 5, 5, 12))]
    (runs[1].folder / "records.jsonl").write_text('{"step": ')
    (runs[2].folder / "run.json").unlink()
    result = zoo.run("compare", code=1)
    assert "run-3 against run-0" in result.stdout and result.stderr.count("the run is skipped") == 2
    for run in (runs[0], runs[3]):
        shutil.copytree(run.folder, tmp_path / "elsewhere" / run.id)
    assert Zoo(tmp_path / "elsewhere", config=None).run("compare", "run-3", "run-0").stderr == ""


def test_the_runs_of_a_tag_read_as_one_and_targets_line_up(zoo):
    save_run(zoo.out, 0, [timing("a"), timing("b")], ["old"])
    for day, row in enumerate([timing("a", 20), timing("b", seed=1), timing("a", seed=1)], 1):
        save_run(zoo.out, day, [row], ["new"], whole_zoo=False)
    assert "2 same" in zoo.run("compare", "old", "new").stdout
    save_run(zoo.out, 9, [timing("a"), timing("a", 5, target="iree"), timing("b")])
    (change, _) = zoo.json("compare", "--across-targets", code=1)["changes"][::-1]
    assert (change["row"], change["verdict"]) == ("a FP32 1x3 iree", "improvement")
    assert "nothing to compare" in zoo.run("compare", "run-1", "run-2", code=2).stdout


@pytest.mark.parametrize(
    "saved",
    [
        TPU_PERF_CSV.format("9.000").encode(),
        ("\ufeffLast night\r\n\r\n" + TPU_PERF_CSV.replace(",", ";").format("9,000").replace("\n", "\r\n")).encode(),
        TPU_PERF_CSV.format("9").replace(",", "\t").upper().replace("\nM\t", "\nm\t").encode("utf-16"),
    ],
)
def test_tpu_perf_s_table_is_a_baseline_however_it_was_saved(zoo, saved):
    save_run(zoo.out, 0, [timing(noise=0)])
    comparison = zoo.json("compare", zoo.write("old.csv", saved), "latest", code=1)
    assert [(each["change"], each["basis"]) for each in comparison["changes"]] == [
        (pytest.approx(1 / 9), "1 and 8 runs")
    ]


def test_a_run_of_format_1_opens(zoo):
    run = FIXTURES / "run-v1"
    report = json.loads(zoo.run("report", run / "timing", "--baseline", run / "timing", "--json").stdout)
    assert [change["basis"] for change in report["comparison"]["changes"]] == ["2 and 2 processes"]
    assert report["gates"][0]["outcome"] == "passed"
    assert zoo.json("compare", run, run)["changes"][-1]["verdict"] == "same"


@pytest.mark.thorough
def test_a_rerun_takes_what_got_worse_and_compares_with_the_same_baseline(zoo):
    add_reporter(zoo, "a", 10)
    add_reporter(zoo, "b", 10, expect={"metric": "time", "below": 10.2})
    add_reporter(zoo, "c", 10)
    zoo.run("run")
    zoo.run("run", "b")  # which must not leave a without a baseline
    zoo.write("a/FP32.txt", "50")
    zoo.write("b/FP32.txt", "10.3")
    assert "1 regression, 2 same" in zoo.run("run", "--baseline", "previous", code=1).stdout
    assert "1 regression, 2 same" in zoo.run("run", "--rerun-failed", "--baseline", "previous", code=1).stdout
    zoo.write("a/FP32.txt", "10")
    zoo.write("b/FP32.txt", "10")
    zoo.run("run", "--rerun-failed", "--baseline", "previous")
    assert "Passed\n\nNothing is wrong. 3 results" in zoo.run("report").stdout
    assert "by other rules" in zoo.error("report", "--threshold", "1%")


def test_a_case_s_own_metrics_are_judged_against_a_csv_and_another_build(zoo):
    metrics = {"QPS": {"regex": "(.+)"}, "errors": {"regex": "(0)$", "take": "last"}}
    zoo.case(
        "c",
        qps=100,
        processes=1,
        commands={"build": "echo $(qps) > built", "run": [{"command": "cat built", "metrics": metrics}]},
    )
    zoo.run("run", "-o", "old")
    zoo.write("old.csv", (zoo.root / "old/stats.csv").read_text().replace("cpu", "CPU"))
    for flag in ("--baseline=old.csv", "--against=old"):
        changes = zoo.json("run", flag, "--set", "qps=50", code=1)["comparison"]["changes"]
        assert [(change["metric"], change["verdict"]) for change in changes] == [
            ("QPS", "regression"),
            ("errors", "same"),
        ]
    assert "no row has `p999`" in zoo.error("compare", "--metric", "p999")


def test_a_rerun_of_one_target_makes_the_night_whole(zoo):
    add_reporter(zoo, "a", 10, expect={"metric": "time", "below": 20})
    config = zoo.root / "a/config.yaml"
    config.write_text(config.read_text().replace("cat ", "test ! -e $(root)/$(target).down && cat "))
    words = ("run", "-t", "cpu,iree", "--baseline", "previous")
    zoo.run(*words, code=2)
    down = zoo.write("iree.down", "")
    zoo.run(*words, code=1)
    down.unlink()
    assert "compared: 2 same" in zoo.run(*words, "--rerun-failed").stdout
    assert "Passed\n\nNothing is wrong. 2 results" in zoo.run("report").stdout


@pytest.mark.thorough
def test_a_rerun_is_held_to_the_baseline_of_the_run_that_it_completes(zoo):
    add_reporter(zoo, "m", 10)
    zoo.run("run", "--tag", "good")
    zoo.write("m/FP32.txt", "20\n")
    zoo.run("run", "--baseline", "good", "--tag", "good", code=1)
    assert "regression" in zoo.run("run", "--rerun-failed", code=1).stdout
    zoo.write("m/FP32.txt", "10\n")
    zoo.run("run", "--rerun-failed")
    zoo.run("report", "--exit-code")
    zoo.write("m/config.yaml", "commands: [")
    zoo.run("run", code=2)
    assert "invalid YAML" in zoo.run("report", "--exit-code", code=2).stdout


@pytest.mark.thorough
def test_timings_that_fail_when_they_are_taken_again_keep_their_first_samples(zoo):
    def case(script):
        metrics = {"time": {"regex": "(.+)", "unit": "ms"}}
        run = [{"command": script, "prec": prec, "metrics": dict(metrics)} for prec in ("FP32", "INT8")]
        zoo.case("m", commands={"run": run}, processes=2)

    case("echo 10")
    zoo.run("run", "--tag", "good")
    case("echo >>count; [ $$(grep -c '' count) -le 4 ] && echo 20")
    assert "when it was timed again: exit code 1" in zoo.error("run", "--baseline", "good", code=1)
    assert [row["time(ms)"] for row in zoo.table()] == ["20.000"] * 2
