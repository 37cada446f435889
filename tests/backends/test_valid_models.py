"""Models that are no plain batch of floats in and out."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import toy
from support import Zoo
from tpu_bench.backends.onnxruntime.session import Session
from tpu_bench.errors import InputError
from tpu_bench.models.feed import load_feed
from tpu_bench.models.onnx_file import declared_shape
from tpu_bench.system.files import read_json

QUICK = {"onnx": "model.onnx", "time_rounds": 3, "processes": 1}
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, [])


def save_odd_model(path):
    """It takes text, a scalar and an empty cache, and gives text, a sequence and a sequence of maps."""
    nodes = [
        helper.make_node("Identity", ["words"], ["echo"]),
        helper.make_node("Concat", ["cache", "x"], ["all"], axis=1),
        helper.make_node("Div", ["all", "scale"], ["scaled"]),
        helper.make_node("SequenceConstruct", ["x", "x"], ["both"]),
        helper.make_node("ZipMap", ["scaled"], ["maps"], domain="ai.onnx.ml", classlabels_strings=["a", "b"]),
    ]
    shapes = {"x": [1, 2], "scale": [], "cache": [1, "past"]}
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    inputs.append(helper.make_tensor_value_info("words", TensorProto.STRING, [2]))
    outputs = [
        helper.make_tensor_value_info("echo", TensorProto.STRING, [2]),
        helper.make_tensor_sequence_value_info("both", TensorProto.FLOAT, [1, 2]),
        helper.make_value_info(
            "maps", helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, FLOATS))
        ),
    ]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "odd", inputs, outputs), ir_version=8, opset_imports=opsets), path
    )


def facts_of(folder, nodes, inputs, shapes=None, weights=(), dynamic=False, **options):
    model = toy.save_graph(folder / "m.onnx", nodes, inputs, {"y": None}, weights)
    return read_json(toy.fix_shapes(model, shapes, dynamic=dynamic, **options))


def test_text_scalars_empty_inputs_sequences_and_maps_are_timed(zoo):
    zoo.case("m", **QUICK, shapes=[[[1, 2], [], [1, 0], [2]]], input_values={"words": ["the", "cat"]})
    save_odd_model(zoo.root / "m/model.onnx")
    zoo.run("run")
    (row,) = zoo.table()
    assert row["shape"] == "1x2::1x0:2" and row["fed"].startswith('given: words = ["the", "cat"]; noise: x, scale #')


@pytest.mark.thorough
def test_nan_inside_a_map_fails_the_row(zoo):
    zoo.case("m", **QUICK, shapes=[[[1, 2], [], [1, 0], [2]]], input={"preprocess": "arrays", "source": "data"})
    save_odd_model(zoo.root / "m/model.onnx")
    (zoo.root / "m/data").mkdir()
    np.savez(zoo.root / "m/data/a.npz", x=[0.0, 1], scale=0.0, cache=np.ones((1, 0)), words=["the", "cat"])
    assert "the output 'maps' holds NaN" in zoo.error("run", code=1)


@pytest.mark.thorough
@pytest.mark.parametrize("target", ["cpu", "openvino", "iree"])
def test_scalars_empty_inputs_and_a_batch_on_the_second_axis(zoo, target):
    nodes = [
        helper.make_node("Concat", ["past", "x"], ["all"], axis=0),
        helper.make_node("Mul", ["all", "gain"], ["y"]),
    ]
    inputs = {"x": [5, "n", 2], "past": ["past", "n", 2], "gain": []}
    toy.save_graph(zoo.root / "m/model.onnx", nodes, inputs, {"y": ["all", "n", 2]})
    zoo.case("m", **QUICK, shapes=[[[5, 1, 2], [0, 1, 2], []]], batch_axis=1, batch_sizes=3)
    zoo.run("run", "-t", target)
    assert [(row["shape"], row["batch"]) for row in zoo.table()] == [("5x3x2:0x3x2:", "3")]


def test_an_output_may_have_another_size_in_each_round(tmp_path):
    steps = [("RandomNormalLike", "x", "r"), ("Greater", "rx", "g"), ("Compress", "xg", "c"), ("Relu", "c", "y")]
    model = toy.save_graph(tmp_path / "m.onnx", [helper.make_node(*step) for step in steps], {"x": [999]}, {"y": ["n"]})
    one_round = Session(str(model)).bind([np.zeros(999, "f4")])
    for _ in range(9):
        one_round()


def test_an_axis_named_batch_is_the_one_that_is_fixed(tmp_path):
    nodes = [helper.make_node("Relu", ["x"], ["y"])]
    assert facts_of(tmp_path, nodes, {"x": [7, "batch_size"]})["inputs"] == [["x", [7, 1], "float32"]]
    assert facts_of(tmp_path, nodes, {"x": ["time", "batch"]}, ((7, 2),), dynamic=True)["batch_axes"] == [1]
    assert declared_shape(onnx.load(tmp_path / "graph.onnx").graph.input[0]) == [None, 2]


def test_the_open_length_of_a_recurrent_layer_is_not_taken_for_a_batch(tmp_path):
    nodes, weights = [helper.make_node("RNN", "xww", "y", hidden_size=2)], {"w": np.ones((1, 2, 2), "f4")}
    with pytest.raises(InputError, match=r"the open shape \[\?, 1, 2\]; give `shapes`"):
        facts_of(tmp_path, nodes, {"x": ["n", 1, 2]}, weights=weights)


def test_the_tokens_of_a_recurrent_layer_have_its_batch_axis(tmp_path):
    nodes = [helper.make_node("Cast", "x", "i", to=onnx.TensorProto.INT64), helper.make_node("Gather", "ti", "e")]
    nodes += [helper.make_node("RNN", "eww", "y", hidden_size=2)]
    weights = {"w": np.ones((1, 2, 2), "f4"), "t": np.ones((9, 2), "f4")}
    assert facts_of(tmp_path, nodes, {"x": [35, 2]}, weights=weights)["batch_axes"] == [1]


@pytest.mark.parametrize("first", [[1], [0, 4]])
def test_a_lone_number_or_an_empty_cache_does_not_set_the_batch(tmp_path, first):
    node = helper.make_node("Concat", "ab", "y", axis=0) if first[1:] else helper.make_node("Mul", "ab", "y")
    facts = facts_of(tmp_path, [node], {"a": first, "b": [8, 4]})
    assert (facts["inputs"][0][1], facts["batch_axes"]) == (first, [None, 0])


def test_a_table_of_one_row_is_fed_its_only_index(tmp_path):
    nodes, weights = [helper.make_node("Gather", "ti", "y")], {"t": np.ones((1, 2), "f4")}
    model = toy.save_graph(tmp_path / "m.onnx", nodes, {"i": [1, 3]}, {"y": [1, 3, 2]}, weights, integers="i")
    assert load_feed(toy.fix_shapes(model)).arrays[0].tolist() == [[0, 0, 0]]


def test_batch_sizes_never_replace_a_length(tmp_path):
    with pytest.raises(InputError, match=r"add `batch_axis: \[1\]`"):
        facts_of(tmp_path, [helper.make_node("Relu", "x", "y")], {"x": ["t", "batch"]}, ((4, 1),), sweeps_batches=True)


def test_a_size_of_0_in_the_model_stays_0(tmp_path):
    facts = facts_of(tmp_path, [helper.make_node("Concat", "ab", "y", axis=1)], {"a": [1, 2], "b": [1, 0]})
    assert [shape for _, shape, _ in facts["inputs"]] == [[1, 2], [1, 0]]


def test_only_a_workdir_name_that_is_too_long_is_shortened(tmp_path):
    zoo, many = Zoo(tmp_path), [[1, 12, 128, 64]] * 24
    zoo.case("m", onnx="model.onnx", shapes=[many, [*many[1:], [1]], [[1]] * 127])
    first, second, longest = (case["workdir"].split("/")[-2] for case in zoo.json("list"))
    assert first != second and len(first) == len(second) < 255 and first.startswith("m-1x12x128x64-1x12")
    assert longest == "m" + "-1" * 127
