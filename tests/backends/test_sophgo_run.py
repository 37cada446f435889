import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bmrt
from support import shared, wait_for
from tpu_bench.backends.sophgo.bmrt_log import parse_log
from tpu_bench.backends.sophgo.profile import find_profile

RUN = ("run", "--mlir")
GIB = 1 << 30


@pytest.fixture
def zoo(zoo):
    bmrt.install(zoo)
    return zoo


def line(row, count):
    return ",".join(list(row.values())[:count])


def test_an_mlir_case_is_compared_then_timed_with_tpu_perfs_formulas(zoo):
    zoo.write("config.yaml", "iter_opt: --calculate_times\n")
    deploys = [bmrt.deploy("a"), bmrt.deploy("b", "--quantize=int8 --asymmetric")]
    zoo.case("m", shapes=[[1, 3, 224, 224]], gops=3.636, deploy=deploys)
    workdir = "output/m-1x3x224x224"
    zoo.write(f"{workdir}/a.bmodel", "SECONDS_EACH=0.004")
    zoo.write(f"{workdir}/b/compilation.bmodel", "SECONDS_EACH=0.000552")
    zoo.write(f"{workdir}/b/output_ref_data.dat", "good")
    zoo.write(
        f"{workdir}/mlir_deploy_core1.1/compiler_profile_0.txt", bmrt.profile(0.08, 10_000_000, 593_814, 1_000_000)
    )
    zoo.run(*RUN, "--devices", 3, "--cmodel", "--report", "report.json")
    assert [call.replace("m-1x3x224x224/", "") for call in bmrt.calls(zoo)] == [
        "--dev 3 --calculate_times 2000 --bmodel a.bmodel",
        "--dev 3 --context b",
        "--dev 3 --calculate_times 10000 --bmodel b/compilation.bmodel",
    ]
    plain, int8 = zoo.table()
    assert ",".join(plain).startswith(
        "name,version,prec,shape,gops,time(ms),mac_utilization,ddr_utilization,cmodel_estimated_time(ms),"
        "cmodel_estimated_mac_utilization,cmodel_estimated_ddr_bandwidth,cpu_usage,target,"
    )
    assert line(plain, 11) == "m,2.2+v1.30,FP32,1x3x224x224,3.636,4.000,45.45%,N/A,N/A,N/A,N/A"
    assert line(int8, 11) == "m,2.2+v1.30,INT8-asym,1x3x224x224,3.636,0.552,20.58%,33.20%,8.000e-02,142.03%,229.08%"
    assert (zoo.root / workdir / "compare-run.1_INT8-asym.log").exists()
    assert "calculate  time" in (zoo.root / workdir / "run.1_FP32.log").read_text()
    assert json.loads((zoo.root / "report.json").read_text())["succ_cases"] == ["m-1x3x224x224 a", "m-1x3x224x224 b"]


def test_an_nntc_case_has_a_row_for_each_loop_and_batch(zoo):
    loops = [{"opt": 2, "dyn": False, "build_env": [], "int8_outdir_template": "static.{}b"}]
    keys = {"bmnetu_batch_sizes": [4], "int8_loops": loops, "time_rounds": 10, "run_env": ["CALLS=$(root)/calls"]}
    zoo.case("m", gops=1, fp_compile_options="never run", bmnetu_options="never run", **keys)
    zoo.case("untimed", fp_compile_options="never run", time=False)
    del zoo.env["CALLS"]
    zoo.write("output/m/1b.fp.compilation/compilation.bmodel", "")
    zoo.write("output/m/static.4b/compilation.bmodel", "SHAPE='4 3'; echo $BMRUNTIME_PROFILE_OUT_DIR")
    zoo.write("output/m/static.4b/compiler_profile_0.dat", bmrt.profile(1, GIB // 125) * 2)
    zoo.run("run", "-t", "BM1684")
    assert [call.split()[2:4] for call in bmrt.calls(zoo)] == [["--loopnum", "10"], ["--loopnum", "3"]]
    fp32, int8 = zoo.table()
    assert ",".join(fp32).startswith("name,version,dyn,opt,prec,shape,")
    assert line(fp32, 10) == "m,2.2+v1.30,N/A,N/A,FP32,1x3x224x224,1.000,2.000,22.73%,N/A"
    assert line(int8, 10) == "m,2.2+v1.30,False,2,INT8,4x3,4.000,2.000,11.36%,25.00%"
    assert int8["throughput(samples/s)"] == "2000.000"
    assert "4b.profiledata" in (zoo.out / "m/run.1_static.4b.log").read_text()


def test_two_cores_and_parallel_copies_use_the_two_core_peaks(zoo):
    zoo.case("m", gops=7.2, deploy=bmrt.deploy("c$(num_core)", "--quantize INT8"), num_core={"BM1688": [1, 2]})
    for cores in (1, 2):
        zoo.write(f"output/m/c{cores}.bmodel", "")
        for core in range(cores):
            zoo.write(f"output/m/mlir_deploy_core{cores}.0/compiler_profile_{core}.txt", bmrt.profile(600, GIB // 125))
    zoo.run(*RUN, "-t", "BM1688", "--parallel", "true", "--launch_time_csv")
    assert [(row["name"], row["gops"], row["mac_utilization"], row["ddr_utilization"]) for row in zoo.table()] == [
        ("m", "7.200", "50.00%", "16.67%"),
        ("m-parallel", "14.400", "50.00%", "25.00%"),
        ("m_core2", "7.200", "25.00%", "25.00%"),
    ]
    assert bmrt.calls(zoo)[1] == "--dev 0 --loopnum 2 --bmodel m/c1.bmodel --core_list 0:1"
    assert (zoo.out / "launch_time.csv").read_text().splitlines()[:3] == [
        "name,version,prec,shape,gops,total_time,npu_time,core1_time,core2_time,cpu_time",
        "m,2.2+v1.30,INT8,1x3x224x224,7.200,2.000,1.900,N/A,N/A,1.000e-01",
        "m-parallel,2.2+v1.30,INT8,1x3x224x224,14.400,2.000,1.900,1.700,1.800,1.000e-01",
    ]


def test_the_nets_of_one_bmodel_are_not_averaged_together(zoo):
    zoo.case("m", gops=1, deploy=bmrt.deploy("a"), time_rounds=3)
    zoo.write("output/m/a.bmodel", "NETS='encoder decoder'")
    zoo.run(*RUN)
    assert [(row["name"], row["time(ms)"], row["mac_utilization"]) for row in zoo.table()] == [
        ("m/encoder/stage0", "2.000", "N/A"),
        ("m/decoder/stage0", "4.000", "N/A"),
    ]


def test_each_kind_of_failure_names_its_cause_and_has_no_time(zoo):
    faults = {
        "missing": (None, "missing.bmodel is missing"),
        "fatal": ("echo '[BMRT][load:1] FATAL:out of device memory'", "out of device memory"),
        "silent": ("exit 0", "printed no timing"),
        "crash": ("trap 'kill -SEGV $$' EXIT", "killed by SIGSEGV"),
        "mismatch": ("", "cmp failed"),
    }
    zoo.case("m", deploy=[bmrt.deploy(stem) for stem in [*faults, "fine"]], time_rounds=1)
    for stem, (script, _) in {**faults, "fine": ("", "")}.items():
        if script is not None:
            zoo.write(f"output/m/{stem}/compilation.bmodel", script)
    zoo.write("output/m/mismatch/output_ref_data.dat", "bad")
    zoo.run(*RUN, "--report", "report.json", code=1)
    *failed, fine = zoo.table()
    for row, (_, cause) in zip(failed, faults.values(), strict=True):
        assert (row["time(ms)"], row["status"]) == ("N/A", "failed")
        assert cause in row["note"]
    assert fine["time(ms)"] == "2.000"
    report = json.loads((zoo.root / "report.json").read_text())
    assert report["succ_cases"] == ["m fine"]
    assert report["failed_cases"][:2] == ["m missing (not-found)", "m fatal (bmodel runtime failed)"]


def test_models_spread_over_the_devices_one_timing_on_each(zoo):
    zoo.case("m", deploy=[bmrt.deploy(stem) for stem in "abcdef"], time_rounds=1)
    for stem in "abcdef":
        zoo.write(f"output/m/{stem}.bmodel", "mkdir busy$device || exit 1; sleep 0.5; rmdir busy$device")
    zoo.run(*RUN, "--devices", 4, 5, 6)
    assert {call.split()[1] for call in bmrt.calls(zoo)} == {"4", "5", "6"}


def test_use_cache_reads_saved_logs_and_runs_nothing(zoo):
    zoo.case("m", deploy=bmrt.deploy("a"), iter_opt="--calculate_times")
    zoo.write("output/m/a.bmodel", "")
    launch = "INFO:net[n] stage[0], launch total time is 5000 us (npu 4900 us, normal 100 us) (issue 3 us, sync 4 us)"
    zoo.write("output/m/a.bmrt_test.log", f"{launch}\nINFO:calculate  time(s): 0.5\n")
    zoo.run(*RUN, "--use_cache")
    assert [(row["time(ms)"], row["rounds"], row["cpu_usage"]) for row in zoo.table()] == [("5.000", "100", "N/A")]
    assert bmrt.calls(zoo) == []
    zoo.write("output/m/a.bmrt_test.cmp.log", "+++ The network[n] stage[0] cmp failed +++\n")
    assert "cmp failed" in zoo.error(*RUN, "--use_cache", code=1)


def test_with_no_board_run_offers_estimates_and_marks_them(zoo):
    (zoo.root / ".bin/bmrt_test").unlink()
    zoo.case("m", shapes=[[1, 8]], gops=1, deploy=bmrt.deploy("a"))
    zoo.write("output/m-1x8/a.bmodel", "")
    zoo.write("output/m-1x8/a.bmodel.compiler_profile_0.txt", bmrt.profile(2.5, 1))
    assert "--estimate" in zoo.error(*RUN)
    assert [row["status"] for row in zoo.table()] == ["failed"]
    assert "estimated" in zoo.run(*RUN, "--estimate").stdout
    assert [(row["time(ms)"], row["mac_utilization"], row["measurement"]) for row in zoo.table()] == [
        ("2.500", "20.00%", "estimated")
    ]


@pytest.mark.reference
def test_real_bmrt_logs_parse_to_the_stated_values():
    folder = shared("sophgo/bmrt_logs")
    stated = json.loads((folder / "expected.json").read_text())
    assert len(list(folder.glob("*.log"))) == 7
    for file in folder.glob("*.log"):
        log, expected = parse_log(file.read_text().splitlines()), stated[file.name]
        assert ("failed" if log.fatal_lines else "ok" if log.runs else "incomplete") == expected["status"]
        assert len(log.fatal_lines) == expected.get("fatal_lines", 0)
        assert next((stage.net for stage in log.inputs), None) == expected["net"]
        assert next(iter(log.inputs.values()), None) == expected["input_shapes"]
        assert next(iter(log.outputs.values()), None) == expected["output_shapes"]
        assert [(*run.stage, round(run.calculate_ms, 6), run.launch_us or None) for run in log.runs] == [
            (run["net"], run["stage"], run["calculate_ms"], run["launch_us"]) for run in expected["runs"]
        ]


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "totals"),
    [
        ("bm1684x_f32", (0.030925, 129576, 296, 0)),
        ("bm1684x_int8", (0.009785, 58088, 74, 0)),
        ("bm1688_int8_1core", (0.023650, 70898, 114, 0)),
        ("bm1688_int8_2core", (0.023594, 70553 + 409, 89 + 25, 0)),
        ("bm1684_f32", (0.050562, 130728, 296, 0)),
    ],
)
def test_real_profiles_parse_to_the_stated_values(name, totals):
    folder = shared("sophgo/profiles") / name
    assert find_profile(folder / "m.bmodel", folder) == totals


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 2), st.integers(1, 10**7), st.text(max_size=20))))
def test_each_timing_goes_to_its_own_net_and_stage_whatever_lies_between(blocks):
    lines = []
    for net, stage, microseconds, noise in blocks:
        lines += [f"INFO:net[{net}] stage[{stage}], launch total time is 3 us (npu 2 us, cpu 1 us)", noise]
        lines += ["INFO:load input time(s): 9.0", f"INFO:calculate  time(s): {microseconds / 1e6:f}"]
    runs = parse_log(lines).runs
    assert [(*run.stage, round(run.calculate_ms * 1000)) for run in runs] == [block[:3] for block in blocks]


def test_a_deploy_behind_another_program_is_timed_too(zoo):
    deploys = [f"timeout 600 {bmrt.deploy('a')}", "cd $(workdir) && python3 /sdk/model_deploy.py --model b.bmodel"]
    zoo.case("m", deploy=[*deploys, "ls model_deploy.py"], time_rounds=1)
    for stem in "ab":
        zoo.write(f"output/m/{stem}.bmodel", "")
    zoo.run(*RUN)
    assert len(zoo.table()) == 2
    zoo.case("m", deploy=[f"sh -c '{bmrt.deploy('a')}'"])
    assert "cannot tell which bmodel" in zoo.error(*RUN)


def test_a_loop_entry_is_merged_over_the_case_for_run_too(zoo):
    zoo.case(
        "m", gops=1, time_rounds=100, fp_compile_options="x", fp_loops=[{"time_rounds": 7, "gops": 5, "batch": "big"}]
    )
    zoo.write("output/m/1b.fp.compilation/compilation.bmodel", "")
    zoo.run("run")
    assert [(row["gops"], row["rounds"], row["loop.batch"], row["batch"]) for row in zoo.table()] == [
        ("5.000", "7", "big", "1")
    ]


def test_timings_that_finished_before_kill_9_are_kept_and_a_broken_case_keeps_a_row(zoo):
    for name, script in (("a", ""), ("b", "touch started; sleep 300")):
        zoo.case(name, deploy=bmrt.deploy(name), time_rounds=1)
        zoo.write(f"output/{name}/{name}.bmodel", script)
    process = zoo.start(*RUN)
    wait_for((zoo.out / "b/started").exists)
    process.kill()
    process.communicate()
    zoo.write("output/b/b.bmodel", "")
    assert zoo.ran(*RUN, "--rerun-failed") == ["run.1_FP32"]
    assert [(row["name"], row["status"]) for row in zoo.table()] == [("a", "ok"), ("b", "ok")]
    zoo.write("a/config.yaml", "deploy: [")
    zoo.run(*RUN, code=2)
    assert [(row["name"], row["status"]) for row in zoo.table()] == [("b", "ok"), ("a", "failed")]


@pytest.mark.thorough
def test_two_compilers_bmodels_alternate_on_the_board_under_the_root_s_gate(zoo):
    zoo.write("config.yaml", "expect: [{metric: time, below: 2.1}]")
    zoo.case("m", deploy=bmrt.deploy("a"), time_rounds=5, processes=3)
    for outdir, seconds in (("old", 0.002), ("output", 0.0024)):
        zoo.write(f"{outdir}/m/a.bmodel", f"SECONDS_EACH={seconds}")
    result = zoo.json(*RUN, "--against", "old", code=1)
    (change,), (gate,) = result["comparison"]["changes"], result["gates"]
    assert (change["verdict"], change["change"], gate["outcome"]) == ("regression", pytest.approx(0.2), "missed")
    assert ["/old/" in call for call in bmrt.calls(zoo)[:4]] == [False, True, True, False]
