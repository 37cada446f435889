import numpy as np
import pytest
from onnx import TensorProto, helper

import toy
from tpu_bench.errors import BenchError
from tpu_bench.harness import Answer
from tpu_bench.harness.agreement import HARNESS


def predict(ours, theirs):
    named = ([{str(index): np.array(output, float) for index, output in enumerate(side)}] for side in (ours, theirs))
    return HARNESS.predict(Answer(None, *named), {}, {})


def test_the_worst_output_counts_and_nan_fails():
    assert predict([[1000, 0], [1, 0]], [[1000, 0], [1, 1]]) == (pytest.approx(0.5**0.5), 1)
    assert predict([[0, 0]], [[0, 1]]) == (0, 1)
    assert predict([[0, -np.inf]], [[0, -np.inf]]) == (1, 0)
    with pytest.raises(BenchError, match="variant's output '0' holds NaN"):
        predict([[np.nan]], [[1]])


def test_empty_outputs_are_no_agreement():
    empty, half = predict([[]], [[]]), predict([[], [1, 0]], [[], [1, 1]])
    assert HARNESS.score([empty, half], [], None)["cosine"].value == pytest.approx(0.5**0.5)
    assert HARNESS.review([empty, half], [], None, {}, {})[0] == "1 sample with only empty outputs left out"
    with pytest.raises(BenchError, match="nothing to compare"):
        HARNESS.review([empty, empty], [], None, {}, {})


@pytest.mark.thorough
def test_a_row_names_the_inputs_that_are_no_noise(zoo):
    nodes = [helper.make_node("Cast", ["n"], ["y"], to=TensorProto.FLOAT)]
    ends = [[helper.make_tensor_value_info(*x, [1, 2])] for x in (("n", TensorProto.INT64), ("y", TensorProto.FLOAT))]
    model = helper.make_model(
        helper.make_graph(nodes, "g", *ends), ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    )
    zoo.write("m/model.onnx", model.SerializeToString())
    zoo.case("m", onnx="model.onnx", harness={"type": "agreement"})
    assert "one made-up value throughout n;" in zoo.json("precision")["records"][0]["note"]


@pytest.mark.thorough
def test_any_model_is_checked_on_noise_or_on_its_own_arrays(zoo):
    nodes = [helper.make_node("MatMul", ["a", "w"], ["product"]), helper.make_node("Mul", ["product", "b"], ["y"])]
    random = np.random.default_rng(0)
    weights = {"w": random.standard_normal((8, 4), "f4")}
    toy.save_graph(zoo.root / "m/model.onnx", nodes, {"a": [2, 8], "b": [2, 4]}, {"y": [2, 4]}, weights)
    zoo.case("m", onnx="model.onnx", harness={"type": "agreement"})
    zoo.run("precision")
    assert [zoo.table("agreement")[0][column] for column in ("cosine", "dataset")] == ["1.000000", "noise"]

    for index in range(20):
        np.savez(zoo.write(f"arrays/{index}.npz", b""), b=random.random(4), a=random.random((1, 8)))
    zoo.run("precision", "--set", "precisions=INT8", "--set", "input={preprocess: arrays, source: arrays}")
    (row,) = zoo.table("agreement")
    assert 0.9 < float(row["min_cosine"]) < 1 and (row["samples"], row["ran_as"]) == ("10", "INT8")


def distance(ours, theirs):
    return HARNESS.predict(Answer(None, [ours], [theirs]), {}, {})


@pytest.mark.parametrize(
    ("mask", "our_mask"), [(-np.inf, -np.inf), (-3.4e38, -3.4e38), (-1e4, -1e4), (-3.4e38, -65504)]
)
def test_a_masked_logit_does_not_hide_the_others(mask, our_mask):
    assert distance({"y": np.array([our_mask, -1, -2])}, {"y": np.array([mask, 1, 2])}) == pytest.approx([-1, 4])


@pytest.mark.parametrize("scale", [1e-200, 1e80, 1e160])
def test_the_cosine_does_not_depend_on_the_scale(scale):
    values = np.array([1.0, 2.0]) * scale
    assert [distance({"y": sign * values}, {"y": values})[0] for sign in (1, -1)] == pytest.approx([1, -1])


def test_an_output_of_another_shape_fails_unless_it_is_flat():
    values = np.arange(8.0)
    assert distance({"y": values}, {"y": values.reshape(1, 2, 4)}) == pytest.approx([1, 0])
    with pytest.raises(BenchError, match="has the shape"):
        distance({"y": values.reshape(4, 2)}, {"y": values.reshape(2, 4)})


def test_an_output_that_is_always_empty_is_named_and_only_compared_samples_count():
    outputs = {"boxes": np.zeros((0, 4)), "count": np.zeros(1)}
    predictions = [distance(outputs, outputs), None]
    assert "not compared, since empty in every sample: boxes" in HARNESS.review(predictions, [], None, {}, {})
    assert HARNESS.score(predictions, [], None)["samples"].value == 1
