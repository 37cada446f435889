import contextlib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tpu_bench.errors import InputError
from tpu_bench.tree.loader import Node, parse
from tpu_bench.tree.templates import Expansion

ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
VARIABLE_BOMB = "v0: ''\n" + "".join(f"v{n}: {f'$(v{n - 1})' * 9}\n" for n in range(1, 20))

BROKEN = {
    "syntax": ("deploy: x\nshapes: [1, 2\ngops: 3\n", 3, "invalid YAML"),
    "tab": ("deploy: x\nBM1684X:\n\ta: 1\n", 3, "not tabs"),
    "control character": ("deploy: x\nname: \x07\n", 2, "invalid YAML"),
    "no map": ("- deploy\n", 1, "must be a map"),
    "two documents": ("deploy: x\n---\ndeploy: y\n", 3, "second YAML document"),
    "wrong type": ("deploy: x\nshapes:\n  - [1, 2]\n  - [1, two]\n", 4, "must be a whole number, not 'two'"),
    "flat shape": ("deploy: x\nshapes: [1, 3]\n", 2, "such as [[1, 3, 224, 224]]"),
    "gops length": ("deploy: x\nshapes: [[1], [2]]\ngops: [1]\n", 3, "one for each shape"),
    "gops not finite": ("deploy: x\ngops: .nan\n", 2, "must be a number"),
    "section": ("deploy: x\nBM1684X: [1]\n", 2, "must be a map"),
    "name is a path": ("deploy: x\nname: ../up\n", 2, "folder name"),
    "same shape twice": ("deploy: x\nshapes: [[1], [1]]\n", 2, "twice"),
    "unknown variable": ("deploy:\n  tool\n    --a $(name)\n    --b $(nmae)\n", 4, "did you mean 'name'"),
    "unset environment": ("deploy: $(env:NOT_SET_ANYWHERE)\n", 1, "is not set"),
    "cycle": ("deploy: $(a)\na: $(b)\nb: x$(a)\n", 3, "a -> b -> a"),
    "python tag": ("deploy: x\nx: !!python/object/apply:os.system [touch ran]\n", 2, "!!python/object"),
    "alias bomb": (f"deploy: x\n{ALIAS_BOMB}", 7, "limit of 100,000 values"),
    "alias loop": ("deploy: x\na: &a [*a]\n", 2, "alias"),
    "nesting": (f"deploy: x\na: {'[' * 200_000}\n", 2, "limit of 32 levels"),
    "variable bomb": (f"deploy: $(v19)\n{VARIABLE_BOMB}", None, "past the limit"),
    "size": ("deploy: x\n" + "# padding\n" * 110_000, None, "limit of 1 MiB"),
}


@pytest.mark.thorough
@pytest.mark.parametrize(("text", "line", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_case_is_reported_with_its_line_and_the_others_go_on(zoo, text, line, cause):
    zoo.write("bad/config.yaml", text.encode())
    zoo.case("good", mlir_transform="touch built")
    last = zoo.error("build", "--mlir").splitlines()[-1]
    assert last.startswith(f"bad/config.yaml:{line}: error:" if line else "bad/config.yaml:")
    assert cause in last
    assert (zoo.out / "good/built").exists()
    assert not (zoo.root / "ran").exists()


def test_a_broken_case_matters_only_when_it_is_selected(zoo):
    zoo.write("bad/config.yaml", "name: wreck\nonnx: [\n")
    zoo.case("good", onnx="m.onnx")
    assert zoo.names("good") == ["good"]
    assert "bad/config.yaml:2" in zoo.error("list", "wreck")


def test_a_broken_group_is_reported_once_for_all_its_cases(zoo):
    zoo.write("g/config.yaml", "a: [\n")
    for folder in ("g/a", "g/b", "c"):
        zoo.case(folder, onnx="m.onnx")
    result = zoo.run("list", code=2)
    assert result.stdout.split()[0] == "c"
    assert result.stderr.count("g/config.yaml:1: error") == 1


@pytest.mark.parametrize(
    "text",
    ["a: 1\nb: [\n", "a: 1\ndefault_cases: {x: 1}\n", "a: 1\ndefault_cases: [gone]\n", "a: 1\ndefault_target: tpu\n"],
)
def test_a_broken_root_stops_everything(zoo, text):
    zoo.case("good", mlir_transform="touch built")
    zoo.write("config.yaml", text)
    assert zoo.error("build", "--mlir").startswith("config.yaml:2: error")
    assert not zoo.out.exists()


def test_two_cases_with_one_workdir_are_both_refused(zoo):
    for folder in ("a", "b"):
        zoo.case(folder, name="twin", onnx="m.onnx")
    result = zoo.run("list", code=2)
    assert "b/config.yaml:1: error: a/config.yaml:1 has the same workdir" in result.stderr
    assert not result.stdout


def test_check_finds_what_only_a_later_stage_would(zoo):
    zoo.write("config.yaml", "default_cases: [fine]\n")
    zoo.case("fine", deploy="x")
    zoo.write("m/m.onnx", "")
    zoo.write("m/config.yaml", "onnx: m.onnx\ninput:\n  preprocess: image\n  source: .\n  resise: 3\n")
    zoo.case("n", fp_compile_options="x", time_only_cali="$(gone)")
    errors = zoo.json("check", code=2)["errors"]
    assert errors[0] == "m/config.yaml:5: error: `input` has no option 'resise'; did you mean 'resize'?"
    assert errors[1].startswith("n/config.yaml:2: error: unknown variable $(gone)")
    assert "checked 1 config: none broken" in zoo.run("check", "fine").stdout
    assert not zoo.out.exists()


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8)
documents = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text("abc", min_size=1), inner))


@given(documents, st.booleans())
def test_the_loader_agrees_with_pyyaml(document, flow):
    text = yaml.safe_dump(document, default_flow_style=flow)
    assert parse(text, "f")[0].plain() == yaml.safe_load(text)


YAML_PIECES = [
    *"[]{}:,-?|>'\"#\n\t ",
    "a",
    ": ",
    "&a ",
    "*a",
    "<<",
    "!!int ",
    "!!bool ",
    "!x ",
    "0x_",
    "1:",
    "---\n",
    "é",
    "=",
]


@given(st.lists(st.sampled_from(YAML_PIECES), max_size=14).map("".join))
def test_the_loader_gives_a_document_or_a_line(text):
    try:
        assert isinstance(parse(text, "f")[0], Node)
    except InputError as error:
        assert 1 <= error.where.line <= text.count("\n") + 1


def test_merge_keys_work_as_in_pyyaml():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 0, <<: [*a, *b]}\n"
    assert parse(text, "f")[0].plain() == yaml.safe_load(text)


templates = st.lists(st.sampled_from(["$(", "$", ")", "a", "b", "$(a)", "$(b)", "env:", ":-", " "]), max_size=8).map(
    "".join
)


@given(templates, templates, templates)
def test_expansion_ends_and_escaping_undoes_it(text, a, b):
    variables = {"a": Node(a, "f"), "b": Node(b, "f")}
    with contextlib.suppress(InputError):
        Expansion({}, variables).expand(Node(text, "f"))
    assert Expansion({}, variables).expand(Node(text.replace("$(", "$$("), "f")).data == text


@pytest.mark.parametrize("root", ["default_cases: [gone]\n", "targets: {mine: {backend: nope}}\n"])
def test_check_covers_the_root(zoo, root):
    zoo.case("m", deploy="x")
    zoo.write("config.yaml", root)
    assert zoo.error("check").startswith("config.yaml:1: error")


@pytest.mark.parametrize(
    ("keys", "factors"),
    [
        ("onnx: m.onnx\nbatch_sizes: $(many)", "1,000 of `shapes` times 4,000 of `batch_sizes`"),
        ("onnx: m.onnx\n+threads: $(many)\nprecisions: [FP32, INT8]", "2 of `precisions` times 4,000 of `threads`"),
        ("deploy: [a $(workdir), b]\nnum_core: {BM1684X: $(many)}", "4,000 of `num_core` times 2 of `deploy`"),
        ("fp_compile_options: x\nfp_batch_sizes: $(many)", "times 4,000 of `fp_batch_sizes`"),
        ("name: m\ncommands: {build: $(many)}", "times 4,000 of `commands`"),
    ],
)
def test_too_many_combinations_are_refused_at_the_longest_list(zoo, keys, factors):
    zoo.write("m/config.yaml", f"{keys}\nmany: {list(range(1, 4001))}\nshapes: {[[1, n + 1] for n in range(1000)]}\n")
    error = zoo.error("check")
    assert "m/config.yaml:" in error and factors in error and "past the limit of 100,000" in error


def test_as_many_combinations_as_the_limit_are_taken(zoo):
    zoo.case("m", onnx="m.onnx", shapes=[[1, n + 1] for n in range(50)], threads=list(range(1, 2001)))
    assert len(zoo.names()) == 50
