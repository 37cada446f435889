import pytest


def test_the_nearest_file_wins_and_every_group_applies(zoo):
    zoo.write("config.yaml", "name: the zoo\na: root\nb: root\nc: root\nd: root\ntags: [root]\n")
    zoo.write("g/config.yaml", "b: outer\nc: outer\nd: outer\n+tags: [outer]\n")
    zoo.write("g/h/config.yaml", "c: inner\nd: inner\ncpu:\n  d: inner for cpu\n")
    zoo.write("g/h/m/config.yaml", "onnx: m.onnx\nd: case\n+tags: case\n")
    values = zoo.values()
    assert [values[key] for key in "abcd"] == ["root", "outer", "inner", "case"]
    assert values["tags"] == ["root", "outer", "case"]
    assert values["name"] == "m"
    assert 'c: "inner"  # g/h/config.yaml:1' in zoo.run("show").stdout


def test_slash_sections_merge_before_the_exact_one(zoo):
    zoo.write(
        "m/config.yaml",
        """
        BM1688:
          +deploy: [exact]
          x: exact
        deploy: $(base)
        base: [one, two]
        options: {a: 1, b: 2}
        BM1684X/BM1688:
          +deploy: [slash]
          x: slash
          options: {a: 3}
        """,
    )
    values = zoo.values("--mlir", "-t", "BM1688")
    assert values["deploy"] == ["one", "two", "slash", "exact"]
    assert (values["x"], values["options"], values["target"]) == ("exact", {"a": 3}, "bm1688")
    assert zoo.values("--mlir", "-t", "BM1684")["deploy"] == ["one", "two"]


def test_for_a_tpu_perf_case_the_root_is_no_group_and_changed_values_are_pointed_out(zoo):
    zoo.write("config.yaml", "shapes: [[1]]\nfrom_root: r\n")
    zoo.write("g/config.yaml", "level: group\n")
    zoo.write("g/m/config.yaml", "level: case\ndeploy: echo $(from_root) $(level)\n")
    shown = zoo.run("show", "--mlir")
    assert 'deploy: "echo r case"' in shown.stdout
    assert "shapes" not in shown.stdout
    assert "g/m/config.yaml:1: warning: this `level` wins, but tpu-perf used the one at g/config.yaml:1" in shown.stderr


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("$(list)", [1, 2]),
        ("$(zero)", 0),
        ("<$(zero) $(off) $(empty)>", "<0 False >"),
        ("$(chained)!", "m-BM1684X!"),
        ("$(nproc --all) $$(pwd) $(llvm-config) $HOME", "$(nproc --all) $(pwd) $(llvm-config) $HOME"),
        ("$(env:SET)/$(env:UNSET:-$(name))/$(env:UNSET:-)", "$(name)/m/"),
        ("$(shape_key) $(shape_param)", "1x3x8x8-1x4 [1,3,8,8],[1,4]"),
        ("$(devices) $(num_core)", "[0] 1"),
    ],
)
def test_variables_expand(zoo, template, value):
    zoo.env["SET"] = "$(name)"
    zoo.write("config.yaml", "chained: $(name)-$(target)\n")
    zoo.case("m", cali="x", shapes=[[[1, 3, 8, 8], [1, 4]]], list=[1, 2], zero=0, off=False, empty="", probe=template)
    assert zoo.values()["probe"] == value


def test_home_is_the_folder_of_the_file_that_it_is_written_in(zoo):
    zoo.write("config.yaml", "a: $(home)\n")
    zoo.write("g/config.yaml", "b: $(home)\n")
    zoo.case("g/m", onnx="m.onnx", probe=["$(a)", "$(b)", "$(home)", "$(workdir)"])
    assert zoo.values()["probe"] == [f"{zoo.root}{end}" for end in ("", "/g", "/g/m", "/output/m/cpu")]


def test_set_overrides_every_file_and_keeps_text_as_typed(zoo):
    zoo.case("m", onnx="m.onnx", version="1", cpu={"version": "2"}, note="", options={"a": 1, "b": 2})
    assignments = ["version=1.10", "note=a=b: #c", "shapes=[[2, 3]]", "options.b=3"]
    values = zoo.values(*(f"--set={assignment}" for assignment in assignments))
    assert [values[key] for key in ("version", "note", "shape_key")] == ["1.10", "a=b: #c", "2x3"]
    assert values["options"] == {"a": 1, "b": 3}


def test_each_shape_is_a_case_with_its_own_gops(zoo):
    zoo.case("m", deploy="x", shapes=[[1, 8], [4, 8]], gops=[1, 4])
    assert [case["workdir"] for case in zoo.json("list", "--mlir")] == [f"{zoo.out}/m-1x8", f"{zoo.out}/m-4x8"]


def test_repeated_and_misspelt_keys_get_a_warning_and_no_refusal(zoo):
    zoo.write(
        "m/config.yaml", "name: first\nname: last\ntime_rountds: 5\nmine: 1\nunused: $(nowhere)\ndeploy: ': $(mine)'"
    )
    result = zoo.run("build", "--mlir")
    assert "m/config.yaml:2: warning: `name` is repeated" in result.stderr
    assert "m/config.yaml:3: warning: nothing reads `time_rountds`; did you mean 'time_rounds'?" in result.stderr
    assert result.stderr.count("warning") == 2
    assert (zoo.out / "last").is_dir()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_reads_the_same_however_it_was_saved(zoo, encoding):
    zoo.write("m/Config.yaml", "Name: café\r\n\r\nONNX: m.onnx\r\nCPU:\r\n  shapes: [[1, 2]]\r\n".encode(encoding))
    assert zoo.run("list").stdout.split()[:2] == ["café", "1x2"]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("残差网络", "gbk"), ("狗", "gbk"), ("猫", "utf-16-le"), ("猫", "utf-32"), ("über", "cp1252"), ("20°C", "utf-8")],
)
def test_a_name_outside_ascii_is_not_garbled(zoo, name, encoding):
    zoo.write("m/config.yaml", f"name: {name}\nonnx: m.onnx\n".encode(encoding))
    assert zoo.names() == [name]


def test_a_tpu_perf_case_may_use_our_newer_keys_as_its_own_variables(zoo):
    line = "sleep 0.2; echo $(inputs) $(timeout) $(input) >said"
    zoo.case("m", mlir_transform=line, inputs=[[1, 2]], timeout=0.01, input="a.npz")
    zoo.run("check")
    zoo.run("build", "--mlir")
    assert (zoo.out / "m/said").read_text() == "[[1, 2]] 0.01 a.npz\n"


def test_set_reaches_a_download_and_drops_the_gops_of_other_shapes(zoo):
    zoo.case("m", downloads={"weights": "a.onnx"}, onnx="$(weights)", shapes=[[1]], gops=[1])
    values = zoo.values("--set", "weights=b.onnx", "--set", "shapes=[[4]]")
    assert values["onnx"] == f"{zoo.root}/b.onnx"
    assert "gops" not in values


def test_a_key_of_the_other_kind_and_a_set_for_other_cases_get_a_warning(zoo):
    zoo.case("m", onnx="m.onnx", precision="INT8")
    zoo.case("n", onnx="$(elsewhere)")
    stderr = zoo.run("list", "m", "--set", "elsewhere=x").stderr
    assert "nothing reads `precision`; did you mean 'precisions'" in stderr
    assert "warning: no selected case reads `elsewhere`" in stderr


def test_a_case_does_not_turn_into_a_group_without_a_word(zoo):
    zoo.case("m", onnx="$(size).onnx", size="small")
    zoo.case("m/train", name="experiment", lr=0.1)
    assert zoo.names() == ["m"]
    zoo.case("m/heir", name="heir", size="big")
    assert zoo.names() == ["heir"]
    zoo.case("m/other", onnx="other.onnx")
    assert "m/config.yaml:1: warning: this file is shared with the cases below it" in zoo.run("list").stderr
