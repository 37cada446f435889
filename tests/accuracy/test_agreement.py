import numpy as np
import pytest
from onnx import helper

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
