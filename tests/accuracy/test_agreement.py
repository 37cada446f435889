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
    assert HARNESS.review([empty, half], [], None, {}, {}) == ["1 sample with only empty outputs left out"]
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
