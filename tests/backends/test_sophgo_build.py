import json
import subprocess

import pytest

import bmrt
from support import TPU_BENCH, Zoo, shared, wait_for

# Logs its folder, its arguments and its BM variables, and writes what the real compilers do.
COMPILER = """#!/bin/sh
echo "${PWD##*/}: ${0##*/} $* $(env | grep ^BM | sort | tr '\\n' ' ')" | sed 's/ *$//' >>"$CALLS"
line="# $*"
while [ $# -gt 0 ]; do
    case $1 in
        --outdir) mkdir -p "$2"; echo "$line" >"$2/compilation.bmodel" ;;
        --model) case $0 in *deploy*) echo "$line" >"$2" ;; esac ;;
    esac
    shift
done
"""
NNTC = {
    "model": "$(home)/net.pt",
    "time_only_cali": "cali --fake $(model)",
    "cali": "cali --real $(model)",
    "fp_compile_options": "bmnetp --model $(model) --shapes '[[8, 3], [8]]' --opt [$(opt)]",
    "fp_batch_sizes": [1, 4],
    "fp_loops": [{"opt": 0, "prec": "FP16", "build_env": ["BMB=loop"], "fp_outdir_template": "{}b.half"}],
    "bmnetu_options": "--target $(target)",
    "bmnetu_batch_sizes": [2],
    "build_env": ["BMA=a=b"],
    "precision": True,
}


@pytest.fixture
def zoo(zoo):
    bmrt.install(zoo)
    for name in ("cali", "bmnetp", "python3", "model_deploy.py"):
        zoo.program(name, COMPILER)
    zoo.write("m/net.pt", "weights")
    return zoo


@pytest.mark.reference
def test_a_real_zoo_gets_the_same_compiler_calls_as_from_tpu_perf():
    compat = shared("compat")
    command = [TPU_BENCH[0], compat / "replay.py", compat / "zoo", compat / "expected.json", "--", *TPU_BENCH, "build"]
    replay = subprocess.run(command, capture_output=True, text=True)
    assert replay.stdout.strip() == "1803 of 1803 compiler calls match, 0 differences"


def test_an_nntc_case_calibrates_a_copy_then_compiles_each_loop_and_batch(zoo):
    zoo.case("m", **NNTC)
    zoo.run("build", "--time", "--jobs", 1)
    assert bmrt.calls(zoo) == [
        "m: cali --fake m/net.pt BMA=a=b",
        "m: bmnetp --model m/net.pt --shapes [1,3],[1] --opt [0] --outdir 1b.half BMA=a=b BMB=loop",
        "m: bmnetp --model m/net.pt --shapes [4,3],[4] --opt [0] --outdir 4b.half BMA=a=b BMB=loop",
        "m: python3 -m bmnetu --target BM1684X --max_n 2 --outdir 2b.compilation BMA=a=b",
    ]
    assert zoo.ran("build", "--time") == []
    assert zoo.ran("build") == ["2b.compilation", "cali"]


def test_which_nntc_cases_are_built(zoo):
    zoo.case("m", fp_compile_options="bmnetp", time=False, precision=True)
    zoo.case("n", fp_compile_options="bmnetp")
    assert [case["name"] for case in zoo.json("build")["cases"]] == ["m"]
    assert [case["name"] for case in zoo.json("build", "--time")["cases"]] == ["n"]
    assert "needs --time" in zoo.error("build", "n")


def test_a_folder_with_a_trailing_slash_is_copied_over_the_workdir(zoo):
    zoo.write("m/paddle/model.pd", "")
    zoo.write("m/parts/b", "2")
    zoo.write("m/parts/a", "1")
    joined = [{"inputs": ["$(home)/parts/*"], "output": "joined"}]
    zoo.case("m", model="$(home)/paddle/", cali="cali $(model)", precision=True, concat_files=joined)
    zoo.run("build")
    assert bmrt.calls(zoo) == ["m: cali m/"]
    assert (zoo.out / "m/model.pd").exists()
    zoo.write("m/parts/c", "3")
    zoo.run("build")
    assert (zoo.out / "m/joined").read_text() == "123"


def test_each_core_count_deploys_in_a_folder_of_its_own(zoo):
    cores = {"BM1684X/BM1688": [1, 2], "BM1684": [4]}
    zoo.case("m", deploy=bmrt.deploy("c$(num_core)"), num_core=cores)
    zoo.run("build", "--mlir", "-t", "BM1688", "--jobs", 1)
    zoo.run("build", "--mlir", "-t", "CV186X", "--num_core", 3)
    assert bmrt.calls(zoo) == [
        f"mlir_deploy_core{n}.0: model_deploy.py --processor {chip} --model m/c{n}.bmodel"
        for n, chip in ((1, "bm1688"), (2, "bm1688"), (3, "cv186x"))
    ]


def test_deploys_run_side_by_side_and_any_other_command_keeps_its_place(zoo):
    # Each waits for its neighbour, so they end only if they run at once.
    zoo.program(
        "model_deploy", '#!/bin/sh\ntouch "../$1"; until [ -e "../$2" ]; do sleep 0.05; done; echo $1 >>../order'
    )
    pairs = [f"model_deploy {a} {b}" for a, b in ("ab", "ba", "cd", "dc")]
    zoo.case("m", deploy=[*pairs[:2], "echo between >>../order", *pairs[2:]], memory_hint=1024)
    zoo.run("build", "--mlir", "--jobs", 4, "--timeout", 30)
    order = (zoo.out / "m/order").read_text().split()
    assert (sorted(order[:2]), order[2], sorted(order[3:])) == (["a", "b"], "between", ["c", "d"])


def test_a_bmodel_built_for_another_target_is_refused_unless_it_is_unstamped(zoo):
    zoo.case("m", deploy=bmrt.deploy("a"), time_rounds=1)
    zoo.run("build", "--mlir", "-t", "BM1688")
    assert "a.bmodel was built for target BM1688, not BM1684X" in zoo.error("run", "--mlir", code=1)
    zoo.write("output/m/a.bmodel", "# brought from elsewhere")
    zoo.run("run", "--mlir")


def test_a_bmodel_left_over_from_before_a_failed_build_is_refused(zoo):
    zoo.case("m", mlir_transform='[ -z "$BREAK" ]', deploy=bmrt.deploy("a"), time_rounds=1)
    zoo.run("build", "--mlir")
    zoo.env["BREAK"] = "1"
    zoo.run("build", "--mlir", "--force", code=1)
    assert "left over from an earlier build" in zoo.error("run", "--mlir", code=1)
    zoo.env["BREAK"] = ""
    zoo.run("build", "--mlir")
    zoo.run("run", "--mlir")


@pytest.mark.thorough
def test_a_build_on_fake_data_is_timed_but_never_scored(zoo):
    args = [{"name": "FP16", "bmodel": "$(workdir)/1b.half/compilation.bmodel"}]
    args += [{"name": "INT8", "bmodel": "$(workdir)/2b.compilation/compilation.bmodel"}]
    zoo.write("harness/__init__.py", "from tpu_perf.harness import harness\nharness('h')(lambda *_: {'score': 0.5})\n")
    zoo.case("m", **NNTC, time_rounds=4, harness={"type": "h", "args": args})
    zoo.run("build", "--time")
    zoo.run("run")
    assert "calibrated on fake data" in zoo.error("precision", "--board", "unused", code=1)
    assert [row["score"] for row in zoo.table("h")] == ["50.00%", "N/A"]
    zoo.run("build", "--report", "report.json")
    zoo.run("precision", "--board", "unused")
    assert json.loads((zoo.root / "report.json").read_text()) == {"succ_cases": ["m"], "failed_cases": []}


def test_a_portable_case_with_no_compiler_says_how_to_get_one(tmp_path):
    nowhere = Zoo(tmp_path, config=None, TPU_BENCH_TPU_MLIR=tmp_path)
    assert "scripts/install-tpu-mlir" in nowhere.error("build", "resnet50", "-t", "BM1684X")
    assert not list(nowhere.out.glob("resnet50*"))


VALIDATING = """#!/bin/sh
for model; do :; done
mkdir -p "${model%.*}"; echo "# $$" | tee "$model" >"${model%.*}/compilation.bmodel"
echo good >"${model%.*}/output_ref_data.dat"
$AFTERWARDS
"""


def test_what_a_failed_or_killed_deploy_wrote_is_never_timed(zoo):
    zoo.program("model_deploy.py", VALIDATING)
    zoo.case("m", deploy=bmrt.deploy("a"), time_rounds=1)
    zoo.run("build", "--mlir")
    (zoo.out / "m/a/output_ref_data.dat").unlink()
    assert zoo.ran("build", "--mlir") == ["mlir_deploy_core1.0"]

    zoo.env["AFTERWARDS"] = "false"
    zoo.run("build", "--mlir", "--force", code=1)
    assert "a.bmodel is missing" in zoo.error("run", "--mlir", code=1)

    zoo.env["AFTERWARDS"] = "sleep 300"
    build = zoo.start("build", "--mlir")
    wait_for((zoo.out / "m/a/output_ref_data.dat").exists)
    build.kill()
    build.communicate()
    assert "failed or was stopped" in zoo.error("run", "--mlir", code=1)


def test_the_validated_copy_goes_by_its_bmodels_stamp(zoo):
    zoo.program("model_deploy.py", VALIDATING)
    zoo.write("harness/__init__.py", "from tpu_perf.harness import harness\nharness('h')(lambda *_: {'status': 1})\n")
    harness = {"type": "h", "args": [{"name": "FP32", "bmodel": "$(workdir)/a/compilation.bmodel"}]}
    zoo.case("m", deploy=bmrt.deploy("a"), harness=harness)
    zoo.run("build", "--mlir")
    assert "not BM1688" in zoo.error("precision", "--mlir", "-t", "BM1688", "--board", "unused", code=1)
    zoo.run("precision", "--mlir", "--board", "unused")
    assert [(row["harness.status"], row["status"]) for row in zoo.table("h")] == [("1", "ok")]


def test_a_build_that_never_got_to_a_case_leaves_its_bmodel_usable(zoo):
    zoo.case("a", deploy=bmrt.deploy("a", "--mlir $(root)/m/net.pt"), time_rounds=1)
    zoo.case("b", mlir_transform="false", deploy="true")
    zoo.run("build", "--mlir", "a")
    (zoo.root / "m/net.pt").touch()
    zoo.run("build", "--mlir", "b", "a", "--jobs", 1, "--exit-on-error", code=1)
    zoo.run("run", "--mlir", "a")


def test_a_rebuilt_or_relabelled_nntc_bmodel_settles_with_a_true_stamp(zoo):
    zoo.program("bmnetp", '#!/bin/sh\nmkdir -p "$3"; echo "# $$" >"$3/compilation.bmodel"\n')
    keys = {"fp_compile_options": "bmnetp $(home)/net.pt", "time_rounds": 1}
    zoo.case("m", **keys)
    zoo.run("build", "--time")
    zoo.write("m/net.pt", "other weights")
    assert zoo.ran("build", "--time") == ["1b.fp.compilation"]
    zoo.case("m", **keys, fp_loops=[{"prec": "FP16"}])
    assert zoo.ran("build", "--time") == []
    zoo.run("run")


def test_an_nntc_case_that_is_not_built_for_accuracy_is_scored_only_if_it_has_a_bmodel(zoo):
    zoo.write("harness/__init__.py", "from tpu_perf.harness import harness\nharness('h')(lambda *_: {'score': 0.5})\n")
    zoo.case("m", cali="x", harness={"type": "h", "args": [{"name": "FP32", "bmodel": "$(workdir)/a/b.bmodel"}]})
    assert "nothing to do" in zoo.error("precision", "--board", "unused")
    zoo.write("output/m/a/b.bmodel", "")
    zoo.run("precision", "--board", "unused")
