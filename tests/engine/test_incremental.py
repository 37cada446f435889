"""A step runs again exactly when something that it depends on has changed."""

import os

import pytest

BUILD = ("build", "--mlir")
TRANSFORM, FIRST, SECOND = "mlir_transform", "mlir_deploy_core1.0", "mlir_deploy_core1.1"
KEYS = {
    "mlir_transform": "transform $(home)/model.txt $(workdir)/model.mlir",
    "deploy": [f"model_deploy --mlir $(workdir)/model.mlir --model $(workdir)/{name}.bmodel" for name in "ab"],
}


@pytest.fixture
def zoo(zoo):
    zoo.program("transform", '#!/bin/sh\ngrep -v "^#" "$1" >"$2"; echo weights >scratch.npz\n')
    zoo.program("model_deploy", '#!/bin/sh\ncat "$2" scratch.npz >"$4"\n')
    zoo.write("m/model.txt", "layers\n")
    zoo.case("m", **KEYS)
    assert zoo.ran(*BUILD) == [FIRST, SECOND, TRANSFORM]
    return zoo


def test_nothing_runs_when_nothing_changed_or_a_file_was_only_touched(zoo):
    assert zoo.ran(*BUILD) == []
    for file in ("m/model.txt", "m/config.yaml", "output/m/a.bmodel", ".bin/transform"):
        os.utime(zoo.root / file, (1, 1))
    zoo.write("m/unrelated.txt", "x")
    zoo.env["UNRELATED"] = "1"
    assert zoo.ran(*BUILD) == []
    assert zoo.ran(*BUILD, "--force") == [FIRST, SECOND, TRANSFORM]


def test_an_edited_input_reruns_its_step_and_then_only_what_it_changed(zoo):
    zoo.write("m/model.txt", "# a comment\nlayers\n")
    assert zoo.ran(*BUILD) == [TRANSFORM]
    zoo.write("m/model.txt", "more layers\n")
    assert zoo.ran(*BUILD) == [FIRST, SECOND, TRANSFORM]
    assert (zoo.out / "m/b.bmodel").read_text() == "more layers\nweights\n"


def test_an_edit_is_seen_even_if_size_and_time_are_put_back(zoo):
    before = os.stat(zoo.root / "m/model.txt")
    os.utime(zoo.write("m/model.txt", "LAYERS\n"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert TRANSFORM in zoo.ran(*BUILD)


def test_editing_one_deploy_line_reruns_that_step_alone(zoo):
    zoo.case("m", **KEYS | {"deploy": [KEYS["deploy"][0], KEYS["deploy"][1] + " --debug"]})
    assert zoo.run(*BUILD, "--dry-run").stdout == f"m/{SECOND}: its command changed\n"
    assert zoo.ran(*BUILD) == [SECOND]


def test_a_deleted_or_changed_output_is_made_again(zoo):
    (zoo.out / "m/a.bmodel").unlink()
    assert zoo.ran(*BUILD) == [FIRST]
    (zoo.out / "m/b.bmodel").write_text("damaged")
    assert zoo.ran(*BUILD) == [SECOND]
    (zoo.out / "m/scratch.npz").unlink()
    assert zoo.ran(*BUILD) == [TRANSFORM]


def test_a_new_tool_or_environment_reruns_what_uses_it(zoo):
    zoo.program("model_deploy", '#!/bin/sh\necho version 2 >"$4"\n')
    assert zoo.ran(*BUILD) == [FIRST, SECOND]
    zoo.case("m", **KEYS, mlir_build_env=["LEVEL=2"])
    assert zoo.ran(*BUILD) == [FIRST, SECOND, TRANSFORM]


@pytest.mark.thorough
def test_named_folders_globs_missing_files_and_listed_inputs_count(zoo):
    line = "cat $(home)/*.part $(home)/optional >/dev/null; ls --color=never $(home)/set $(root) $(outdir) ."
    zoo.write("n/set/one", "")
    zoo.write("n/a.part", "")
    zoo.write("n/hidden", "")
    zoo.case("n", mlir_transform=line, inputs=["hidden"])
    zoo.run(*BUILD, "n")
    for file in ("set/two", "a.part", "b.part", "optional", "hidden"):
        assert zoo.ran(*BUILD, "n") == []
        zoo.write(f"n/{file}", "new")
        assert zoo.ran(*BUILD, "n") == [TRANSFORM], file


def test_an_input_that_is_edited_while_its_step_runs_is_not_taken_for_an_output(zoo):
    zoo.program("meddle", f"#!/bin/sh\n[ -e done ] || echo edited >{zoo.root}/n/in; touch done\n")
    zoo.write("n/in", "original\n")
    zoo.case("n", mlir_transform="cp $(home)/in out; meddle")
    zoo.run(*BUILD, "n")
    zoo.run(*BUILD, "n")
    assert (zoo.out / "n/out").read_text() == "edited\n"
    assert zoo.ran(*BUILD, "n") == []


def test_a_scratch_file_that_a_later_step_rewrites_causes_no_rebuild(zoo):
    zoo.program("scribble", '#!/bin/sh\necho "$1" >scratch\n')
    zoo.case("n", mlir_transform="scribble one", mlir_calibration="scribble two")
    zoo.run(*BUILD, "n")
    assert zoo.ran(*BUILD, "n") == []


def test_another_command_in_deploy_only_keeps_its_place_in_the_order(zoo):
    deploy = [KEYS["deploy"][0], "cp $(workdir)/a.bmodel $(workdir)/copy", KEYS["deploy"][1]]
    zoo.case("m", **KEYS | {"deploy": deploy})
    zoo.run(*BUILD)
    zoo.case("m", **KEYS | {"deploy": [deploy[0], deploy[1] + "2", deploy[2]]})
    assert zoo.ran(*BUILD) == [SECOND]


def test_cleared_files_count_as_intact_until_a_step_needs_them(zoo):
    zoo.run(*BUILD, "--clear_if_success")
    assert not list(zoo.out.rglob("*.npz"))
    assert zoo.ran(*BUILD) == []
    (zoo.out / "m/a.bmodel").unlink()
    assert "cleared" in zoo.run(*BUILD, "--dry-run").stdout
    assert zoo.ran(*BUILD) == [FIRST, TRANSFORM]
    assert (zoo.out / "m/a.bmodel").read_text() == "layers\nweights\n"


def test_a_dry_run_says_why_and_changes_nothing(zoo):
    zoo.write("m/model.txt", "other\n")
    before = {path: path.stat().st_mtime_ns for path in zoo.out.rglob("*")}
    assert zoo.run(*BUILD, "--dry-run").stdout.splitlines() == [
        f"m/{TRANSFORM}: its input m/model.txt changed",
        f"m/{FIRST}: if m/{TRANSFORM} produces something new",
        f"m/{SECOND}: if m/{TRANSFORM} produces something new",
    ]
    assert before == {path: path.stat().st_mtime_ns for path in zoo.out.rglob("*")}


def test_a_failed_step_never_counts_as_done(zoo):
    zoo.case("n", mlir_transform='echo same >out; [ -z "$BREAK" ]')
    zoo.run(*BUILD)
    zoo.env["BREAK"] = "1"
    zoo.run(*BUILD, "n", "--force", code=1)
    assert zoo.ran(*BUILD, code=1) == [TRANSFORM]


def test_exit_0_without_a_declared_output_is_a_failure_even_with_an_old_one_there(zoo):
    zoo.program("model_deploy", "#!/bin/sh\n")
    assert "exit code 0, but it did not write output/m/a.bmodel" in zoo.error(*BUILD, code=1)


def test_rerun_failed_takes_last_times_failures(zoo):
    zoo.case("n", mlir_transform="false")
    zoo.write("o/config.yaml", "deploy: [")
    zoo.run(*BUILD, code=2)
    zoo.case("n", mlir_transform="true")
    zoo.case("o", mlir_transform="true")
    assert [case["name"] for case in zoo.json(*BUILD, "--rerun-failed")["cases"]] == ["n", "o"]
    assert "nothing failed" in zoo.run(*BUILD, "--rerun-failed").stderr


@pytest.mark.parametrize("damage", [lambda text: text[:-9], lambda text: "\0" * 50 + text, lambda text: text + "x\n"])
def test_a_damaged_record_of_steps_costs_only_time(zoo, damage):
    for journal in (zoo.out / ".tpu-bench").glob("*.jsonl"):
        journal.write_text(damage(journal.read_text()))
    assert zoo.ran(*BUILD)
    assert zoo.ran(*BUILD) == []


def test_a_deploy_follows_the_npz_file_that_it_names_by_its_copy(zoo):
    zoo.write("n/source", "one")
    zoo.program("model_deploy", '#!/bin/sh\ncp "$2" "$4"\n')
    zoo.case("n", deploy=["cp $(home)/source ../in.npz", "model_deploy --test_input in.npz --model ../a.bmodel"])
    zoo.run(*BUILD, "n")
    zoo.write("n/source", "two")
    zoo.run(*BUILD, "n")
    assert (zoo.out / "n/a.bmodel").read_text() == "two"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("last", "content"),
    [
        ("rm -f $(workdir)/*.npz", "layers\nweights\n"),
        ("echo signed >>$(workdir)/a.bmodel", "layers\nweights\nsigned\n"),
        (KEYS["deploy"][0] + " --again", "layers\nweights\n"),
    ],
)
def test_a_later_command_that_consumes_an_earlier_ones_files_settles(zoo, last, content):
    zoo.case("m", **KEYS | {"deploy": [KEYS["deploy"][0], last]})
    zoo.run(*BUILD)
    assert zoo.ran(*BUILD) == []
    zoo.case("m", **KEYS | {"deploy": [KEYS["deploy"][0], f"{last} "]})
    zoo.run(*BUILD)
    assert (zoo.out / "m/a.bmodel").read_text() == content
    assert zoo.ran(*BUILD) == []


def test_a_script_that_rewrites_an_earlier_output_without_naming_it_keeps_its_effect(zoo):
    zoo.write("m/post.sh", "echo two >>f.txt")
    zoo.case("m", commands={"build": [{"command": "echo one >f.txt", "outputs": ["f.txt"]}, "sh $(home)/post.sh"]})
    zoo.run("build")
    assert zoo.ran("build") == []
    zoo.write("m/post.sh", "echo three >>f.txt")
    assert zoo.ran("build") == ["build-1", "build-2"]
    assert (zoo.out / "m/cpu/f.txt").read_text() == "one\nthree\n"
