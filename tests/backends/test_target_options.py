"""A target's `options` take effect, or are reported."""

import json

import onnx
import pytest

import toy
from support import Zoo
from tpu_bench.errors import InputError
from tpu_bench.runtimes.onnxruntime.session import Session


@pytest.fixture
def model(tmp_path):
    return str(toy.save_model(tmp_path / "FP32.onnx", shape=(1, 3, 16, 16)))


def zoo_with(folder, target, options, **keys):
    zoo = Zoo(folder, f"default_target: {target}\ntargets:\n  {target}: {{options: {options}}}\n")
    toy.add_case(zoo, **keys)
    return zoo


@pytest.mark.parametrize(("level", "is_kept"), [("disable_all", True), ("0", True), ("ORT_ENABLE_BASIC", False)])
def test_a_session_option_takes_effect(tmp_path, level, is_kept):
    nodes = [onnx.helper.make_node("Identity", "x", "t"), onnx.helper.make_node("Relu", "t", "y")]
    model, saved = toy.save_graph(tmp_path / "m.onnx", nodes, {"x": [1]}, {"y": [1]}), tmp_path / "saved.onnx"
    Session(str(model), options={"graph_optimization_level": level, "optimized_model_filepath": str(saved)})
    assert ("Identity" in [node.op_type for node in onnx.load(saved).graph.node]) == is_kept


def test_a_config_entry_takes_effect(model):
    with pytest.raises(Exception, match="ORT model verification failed"):
        Session(model, options={"session.load_model_format": "ORT"})


def test_only_a_config_entry_that_nothing_reads_gets_a_note(model):
    options = {"session.intra_op.allow_spinning": "false", "session.intra_op.allow_spining": "0"}
    (note,) = Session(model, options=options).notes
    assert "'session.intra_op.allow_spining' seems unknown" in note


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("enable_mem_patern", "false", "is unknown to ONNX Runtime; did you mean 'enable_mem_pattern'"),
        ("enable_mem_pattern", "2", "takes true or false, not '2'"),
        ("execution_mode", "quick", "takes ORT_SEQUENTIAL, ORT_PARALLEL, not 'quick'"),
        ("inter_op_num_threads", "1.5", "takes a whole number"),
        ("enable_profiling", "false", "is tpu-bench's own"),
    ],
)
def test_a_wrong_session_option_is_an_error(model, name, value, cause):
    with pytest.raises(InputError, match=f"config.yaml:2: the target's option '{name}' {cause}"):
        Session(model, options={name: value}, options_at=("config.yaml", 2))


def test_the_row_shows_the_threads_and_the_unknown_option(tmp_path):
    zoo = zoo_with(tmp_path, "cpu", "{intra_op_num_threads: 3, session.no_such_entry: 1}")
    zoo.run("run")
    (row,) = zoo.table()
    assert row["threads"] == "3" and "'session.no_such_entry' seems unknown" in row["note"]
    assert "intra_op_num_threads would override `threads`" in zoo.error("run", "--set", "threads=1")


@pytest.mark.thorough
@pytest.mark.parametrize("target", ["cpu", "openvino", "iree"])
def test_an_unknown_option_fails_the_build_by_name(tmp_path, target):
    done = zoo_with(tmp_path, target, "{nonsense: 1}").run("run", "--json", code=2 if target == "cpu" else 1)
    assert "nonsense" in json.loads(done.stdout)["records"][0]["note"]


def test_a_backend_that_takes_no_options_says_so(tmp_path):
    printed = zoo_with(tmp_path, "BM1684X", "{opt: 1}").run("list").stderr
    assert printed.count("unknown options of the target 'BM1684X': opt") == 1
