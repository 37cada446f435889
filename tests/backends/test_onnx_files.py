"""The ways in which exporters write a model, none of which may give a wrong row."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import toy

WEIGHT = np.eye(32, dtype="f4")


def save_product(zoo, weight, **options):
    """Its weight is a constant node."""
    nodes = [
        helper.make_node("Constant", [], ["stored"], value=numpy_helper.from_array(weight)),
        helper.make_node("Cast", ["stored"], ["w"], to=onnx.TensorProto.FLOAT),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    zoo.case("m", onnx="model.onnx")
    return toy.save_graph(zoo.root / "m/model.onnx", nodes, {"x": [1, 32]}, {"y": [1, 32]}, **options)


@pytest.mark.thorough
def test_a_constants_external_file_is_an_input(zoo):
    save_product(zoo, WEIGHT, save_as_external_data=True, convert_attribute=True, location="w.bin")
    zoo.run("build")
    zoo.write("m/w.bin", bytes(WEIGHT.nbytes))
    assert zoo.ran("build") == ["build-FP32", "graph"]
    (zoo.root / "m/w.bin").rename(zoo.root / "blob")
    (zoo.root / "m/w.bin").symlink_to(zoo.root / "blob")
    assert "copy the folder with `cp -rL`" in zoo.error("build", "--force")


@pytest.mark.thorough
@pytest.mark.parametrize(("dtype", "word"), [("f2", "FP16"), ("f8", "FP64")])
def test_weights_of_another_precision_name_the_row_wherever_they_stand(zoo, dtype, word):
    save_product(zoo, WEIGHT.astype(dtype))
    zoo.run("run", "--set=time_rounds=2", "--set=processes=1")
    (row,) = zoo.table()
    assert (row["prec"], row["ran_as"]) == (word, "FP32")
    assert f"its weights are {word}, but the runtime computes in FP32" in row["note"]


@pytest.mark.thorough
def test_weights_that_are_listed_as_inputs_become_constants(zoo):
    toy.add_case(zoo)
    model = onnx.load(file := zoo.root / "toy/model.onnx")
    model.graph.input.extend(
        helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in model.graph.initializer
    )
    model.ir_version = 3
    onnx.save(model, file)
    zoo.run("build")
    assert [value.name for value in onnx.load(zoo.out / "toy/cpu/FP32.onnx").graph.input] == ["image"]

    model.opset_import[0].version = onnx.defs.onnx_opset_version() + 50
    onnx.save(model, file)
    assert "export it at a lower one" in zoo.error("build", code=1)


@pytest.mark.thorough
@pytest.mark.parametrize("target", ["cpu", "openvino"])
def test_int8_whose_recurrent_layer_stays_in_fp32_is_refused(zoo, target):
    nodes = [
        helper.make_node("Add", ["x", "x"], ["s"]),
        helper.make_node("LSTM", ["s", "w", "r"], ["y"], hidden_size=8),
    ]
    weights = dict.fromkeys("wr", np.full((1, 32, 8), 0.1, "f4"))
    toy.save_graph(zoo.root / "m/model.onnx", nodes, {"x": [1, 2, 8]}, {"y": [1, 1, 2, 8]}, weights)
    zoo.case("m", onnx="model.onnx", precisions="INT8", input={"preprocess": "arrays", "source": "data"})
    (zoo.root / "m/data").mkdir()
    np.save(zoo.root / "m/data/a.npy", np.linspace(-1, 1, 16, dtype="f4").reshape(2, 8))
    assert "INT8 was asked for, but the runtime ran the model in FP32" in zoo.error("build", "-t", target, code=1)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("row", "code", "message"),
    [
        ("{backend: openvino, options: {device: AUTO}}", 2, "would hide which device"),
        ("{backend: openvino, options: {NUM_STREAMS: 2, INFERENCE_NUM_THREADS: 2}}", 1, "into streams"),
        ("{backend: iree, options: {iree-global-opt-demote-contraction-inputs-type: bf16}}", 2, "would say FP32"),
    ],
)
def test_options_that_would_mislabel_a_row_are_refused(zoo, row, code, message):
    zoo.write("config.yaml", f"targets: {{mine: {row}}}")
    toy.add_case(zoo)
    assert message in zoo.error("build", "-t", "mine", code=code)
