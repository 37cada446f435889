import os

import pytest

from support import Zoo


@pytest.fixture
def zoo(zoo):
    zoo.write("config.yaml", "default_cases: [vision/alpha]\n")
    zoo.case("vision/alpha", onnx="m.onnx", tags=["quick"])
    zoo.case("vision/beta_folder", name="beta", onnx="m.onnx", tags=["Big"])
    zoo.case("text/gamma", onnx="m.onnx", tags=["quick", "big"])
    zoo.write("two.txt", "text/gamma\nvision/beta_folder\n")
    return zoo


@pytest.mark.parametrize(
    ("args", "names"),
    [
        ("", "alpha"),
        ("--list two.txt", "gamma beta"),
        ("alpha --list two.txt", "alpha"),
        ("alpha --list two.txt --full", "gamma alpha beta"),
        ("vision", "alpha beta"),
        ("beta beta_folder vision/beta_folder/ vision/beta_folder/config.yaml", "beta"),
        ("*ta", "beta"),
        ("vision/a*", "alpha"),
        ("GAMMA", "gamma"),
        ("--full --exclude vision", "gamma"),
        ("--full --with-tag big", "gamma beta"),
        ("--full --with-tag quick --without-tag big", "alpha"),
        ("--full --model_name beta", "beta"),
        ("gamma --mlir beta", "gamma beta"),
    ],
)
def test_the_first_way_of_choosing_wins_and_the_others_narrow(zoo, args, names):
    assert zoo.names(*args.split()) == names.split()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_list_reads_the_same_however_it_was_saved(zoo, encoding):
    text = '# café\r\n\r\n  text\\gamma\\  # why\r\n"./vision/beta_folder";;\r\ntext/gamma\r\n'
    zoo.write("list.txt", text.encode(encoding))
    assert zoo.names("-l", "list.txt") == ["gamma", "beta"]


def test_a_list_is_looked_for_in_the_current_folder_and_then_in_the_root(zoo):
    assert zoo.names("-l", "two.txt", cwd="vision") == ["gamma", "beta"]
    zoo.write("vision/two.txt", "vision/alpha\n")
    assert zoo.names("-l", "two.txt", cwd="vision") == ["alpha"]


def test_a_misspelt_entry_stops_everything_and_leaves_results_alone(zoo):
    zoo.write("output/stats.csv", "last night's\n")
    zoo.write("list.txt", "vision/alpha\n\ntext/gama\n")
    assert "list.txt:3: error: no case matches 'text/gama'; did you mean 'text/gamma'" in zoo.error(
        "run", "-l", "list.txt"
    )
    assert os.listdir(zoo.out) == ["stats.csv"]
    assert (zoo.out / "stats.csv").read_text() == "last night's\n"
    assert zoo.names("-l", "list.txt", "--ignore-missing") == ["alpha"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nothing", "--ignore-missing"], "nothing is selected"),
        (["--full", "--exclude", "*"], "nothing is selected"),
        (["--full", "--with-tag", "quik"], "did you mean 'quick'"),
        (["-l", "empty.txt"], "names no model"),
        (["-l", "tow.txt"], "did you mean 'two.txt'"),
        (["-l", ""], "cannot be read"),
        ([""], "name is empty"),
        (["-t", "BM1648X"], "did you mean 'BM1684X'"),
        (["--set", "novalue"], "KEY=VALUE"),
        (["--set", "tgas=x"], "did you mean 'tags'"),
        (["--set", "precision=INT8"], "did you mean 'precisions'"),
        (["--report", "vision"], "cannot write a file"),
        (["--set", "workdir=x"], "cannot be overridden"),
        (["--outdir", "."], "a folder of its own"),
        (["--jobs", "0"], "above 0"),
        (["--memory", "8"], "such as 8G"),
        (["--timeout", "nan"], "seconds"),
        (["--ful"], "did you mean '--full'"),
    ],
)
def test_a_bad_selection_or_flag_is_exit_2_and_writes_nothing(zoo, args, message):
    zoo.write("empty.txt", "# nothing yet\n")
    assert message in zoo.error("build", *args)
    assert not zoo.out.exists()


def test_the_root_is_found_from_inside_the_zoo_or_given(zoo, tmp_path):
    zoo.write("vision/config.yaml", "shared: 1\n")
    assert zoo.names(".", cwd="vision/beta_folder") == ["beta"]
    assert zoo.names("--full", cwd="vision/alpha") == ["gamma", "alpha", "beta"]
    assert zoo.names("--root", zoo.root, cwd=tmp_path) == ["alpha"]
    zoo.write("config.yaml", "")
    assert zoo.names(cwd="vision/alpha") == ["gamma", "alpha", "beta"]


def test_a_config_above_a_marked_root_is_not_taken_for_the_root(zoo, tmp_path):
    (tmp_path / "config.yaml").write_text("unrelated: true\n")
    assert zoo.names(cwd="vision") == ["alpha"]


def test_outside_any_zoo_the_bundled_one_is_used_and_it_says_so(tmp_path):
    nowhere = Zoo(tmp_path, config=None)
    assert "using the bundled one, with output in output" in nowhere.run("list").stderr
    cases = nowhere.json("list", "-l", "nightly.txt")
    assert [case["workdir"] for case in cases] == [f"{tmp_path}/output/resnet{n}-1x3x224x224/cpu" for n in (50, 18)]


def test_the_walk_skips_what_is_no_case_and_survives_link_loops(zoo):
    for folder in ("output/a", "data/b", "dataset/c", ".hidden/d", "elsewhere/e", "env/f"):
        zoo.case(folder, onnx="m.onnx")
    zoo.write("env/pyvenv.cfg", "")
    zoo.case("ignored", onnx="m.onnx", ignore=True)
    zoo.write("empty/config.yaml", "")
    zoo.write("text/gamma/train_config.yaml", "optimizer: !!python/object:torch.optim.SGD {}\n")
    (zoo.root / "vision/loop").symlink_to(zoo.root)
    (zoo.root / "vision/above").symlink_to(zoo.root.parent)
    (zoo.root / "a_link").symlink_to(zoo.root / "text")
    (zoo.root / "self").symlink_to("self")
    cases = zoo.json("list", "--full", "-o", "elsewhere")
    assert [os.path.relpath(case["file"], zoo.root).split("/")[0] for case in cases] == ["text", "vision", "vision"]


def test_a_linked_folder_outside_the_zoo_is_part_of_it(zoo, tmp_path):
    Zoo(tmp_path / "more", config=None).case("delta", onnx="m.onnx")
    (zoo.root / "more").symlink_to(tmp_path / "more")
    assert zoo.names("more/delta") == ["delta"]


def test_mlir_chooses_only_among_tpu_perf_cases(zoo):
    zoo.write("old/x/mlir.config.yaml", "name: m\nBM1684X:\n  deploy: 'true'\n")
    zoo.write("old/x/nntc.config.yaml", "name: n\nonnx: just a variable\nfp_compile_options: 'true'\n")
    assert zoo.names("old", "alpha") == ["n", "alpha"]
    assert zoo.names("old", "alpha", "--mlir") == ["m", "alpha"]
    assert "passed over 1 case for NNTC" in zoo.run("list", "old", "--mlir").stderr
    assert "add --mlir" in zoo.error("list", "m")
    assert "drop --mlir" in zoo.error("list", "n", "--mlir")
    assert "nothing for BM1688" in zoo.error("list", "m", "--mlir", "-t", "BM1688")


def test_the_target_is_the_flag_then_the_roots_then_the_kinds_own(zoo):
    def targets(*args):
        return [case["target"] for case in zoo.json("list", "alpha", "old", *args)]

    zoo.case("old", fp_compile_options="true")
    assert targets() == ["cpu", "BM1684X"]
    zoo.write("config.yaml", "default_target: bm1688\n")
    assert targets() == ["BM1688", "BM1688"]
    assert targets("-t", "cv186x") == ["CV186X", "CV186X"]
    assert targets("-t", "cpu") == ["cpu"]
    assert "one --target at a time" in zoo.error("list", "old", "-t", "BM1684,BM1688")
    assert len({case["workdir"] for case in zoo.json("list", "alpha", "-t", "cpu", "-t", "BM1688")}) == 2


def test_a_case_that_a_typo_would_hide_is_pointed_out(zoo):
    zoo.case("typo", name="typo", onxx="m.onnx")
    assert "typo/config.yaml:2: warning: passed over" in zoo.run("list", "--full").stderr
