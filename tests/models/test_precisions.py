"""Model files that are not FP32, or do not fit one file."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import toy
import toy_formats
from support import shared
from tpu_bench.data.casting import as_input
from tpu_bench.errors import InputError
from tpu_bench.models.formats import litert
from tpu_bench.models.formats.precision import precision_of
from tpu_bench.models.session import Tensor

ONES = np.ones((4, 4))


def save_int8(source, destination):
    quantization.quantize_dynamic(
        source, destination, op_types_to_quantize=["Conv"], weight_type=quantization.QuantType.QUInt8
    )


def node(kind, inputs, output, **attributes):
    return helper.make_node(kind, list(inputs), [output], **attributes)


def branch(weight):
    tensors = [onnx.numpy_helper.from_array(weight, "inner")]
    return helper.make_graph([node("Identity", ["inner"], "z")], "branch", [], [onnx.ValueInfoProto(name="z")], tensors)


@pytest.mark.parametrize(
    ("nodes", "weights", "precision"),
    [
        ([node("MatMul", "xw", "y")], {"w": ONES.astype("f4"), "bias": np.ones(4, "f2")}, "FP32"),
        ([node("MatMul", "xw", "y")], {"w": ONES.astype("f2"), "other": ONES.astype("f4")}, "FP16"),
        ([node("Where", "mxx", "y")], {"m": ONES.astype("u1")}, "FP32"),
        ([node("DequantizeLinear", "ws", "y")], {"w": ONES.astype("i1")}, "INT8"),
        ([node("DequantizeLinear", "ws", "y")], {"w": ONES.astype("i2")}, "INT16"),
        (
            [node("QuantizeLinear", "ws", "q"), node("DequantizeLinear", "qs", "y")],
            {"w": ONES.astype("f4"), "s": np.ones((), "f4")},
            "INT8",
        ),
        ([node("DequantizeLinear", "xs", "y")], {}, "FP32"),
        (
            [node("MatMul", "xw", "z"), node("QuantizeLinear", "zs", "q"), node("DequantizeLinear", "qs", "y")],
            {"w": ONES.astype("f4")},
            "FP32",
        ),
        (
            [node("Cast", "w", "v", to=1), node("Mul", "vv", "u"), node("MatMul", "xu", "y")],
            {"w": ONES.astype("i1")},
            "INT8",
        ),
        (
            [node("Cast", "m", "v", to=1), node("Mul", "vx", "u"), node("MatMul", "xu", "y")],
            {"m": ONES.astype("u1")},
            "FP32",
        ),
        ([node("Gather", "wx", "v"), node("DequantizeLinear", "vs", "y")], {"w": ONES.astype("u1")}, "INT8"),
        ([node("MatMulNBits", "xw", "y", bits=2)], {}, "INT2"),
        ([node("MatMulInteger", "xw", "y")], {}, "INT8"),
        ([node("MatMulNBits", "xw", "y", bits=4)], {}, "INT4"),
        ([node("MatMulNBits", "xw", "y", bits=8)], {}, "INT8"),
        (
            [node("If", "x", "y", then_branch=branch(ONES.astype("f2")), else_branch=branch(ONES.astype("f2")))],
            {},
            "FP16",
        ),
    ],
)
def test_a_files_precision_is_that_of_its_narrowest_weights(tmp_path, nodes, weights, precision):
    file = toy.save_graph(tmp_path / "m.onnx", nodes, {"x": [4, 4]}, {"y": [4, 4]}, weights)
    assert precision_of(file, "ONNX") == precision


@given(st.data())
def test_a_damaged_file_gives_a_precision_or_a_clear_error(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("damaged")
    files = {"ONNX": toy.save_model(folder / "m.onnx"), "LiteRT": toy_formats.save_tflite(folder / "m.tflite", "INT8")}
    for form, file in files.items():
        content = bytearray(file.read_bytes())
        for _ in range(3):
            content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
        file.write_bytes(content[: len(content) - data.draw(st.integers(0, 200))])
        assert precision_of(file, form)[:2] in ("FP", "IN", "BF")
    try:
        litert.ports(files["LiteRT"])
    except InputError as error:
        assert "cannot be read as a LiteRT model" in error.message


@pytest.mark.thorough
def test_files_of_other_precisions_are_variants_of_their_fp32_case(zoo):
    model = {"FP32": "model.onnx", "int8": "q.onnx", "FP16": "half.onnx"}
    gate = {"metric": "top1", "prec": "INT8", "at_least": "99%", "of": "FP32"}
    toy.add_scored_case(zoo, wrong=4, onnx=None, model=model, expect=[gate])
    save_int8(source := zoo.root / "toy/model.onnx", zoo.root / "toy/q.onnx")
    onnx.save(convert_float_to_float16(onnx.load(source)), zoo.root / "toy/half.onnx")
    zoo.run("run")
    assert {x["prec"]: x["ran_as"] for x in zoo.table()} == {"FP32": "FP32", "INT8": "1 INT8 + 1 FP32", "FP16": "FP32"}
    zoo.run("precision")
    assert {(row["top1"], row["samples"], row["fp32_agreement"]) for row in zoo.table("topk")[1:]} == {
        ("75.00%", "16", "100.00%")
    }
    zoo.case("toy", model=model, harness={"type": "agreement"})
    zoo.run("precision")
    errors = {row["prec"]: float(row["max_error"]) for row in zoo.table("agreement")}
    assert errors.pop("FP32") < 1e-6 and all(1e-6 < error < 0.05 for error in errors.values())


def test_a_file_is_never_reported_in_a_precision_that_it_does_not_have(zoo):
    toy.add_case(zoo)
    save_int8(zoo.root / "toy/model.onnx", zoo.root / "toy/q.onnx")
    for keys, message in (
        ({"model": {"INT8": "model.onnx"}}, "config.yaml:1: error: the model is FP32, and not INT8"),
        ({"model": {"FP32": "q.onnx"}}, "the model is INT8, and not FP32"),
        ({"model": "q.onnx", "precisions": ["FP32"]}, "the model is INT8 already, and FP32 cannot be built from that"),
    ):
        zoo.case("toy", **keys)
        assert message in zoo.error("check")
    zoo.case("toy", export="cp $(home)/q.onnx m.onnx", model="m.onnx")
    assert "give it as `model: {INT8: ...}`" in zoo.error("build")


@pytest.mark.thorough
@pytest.mark.parametrize("target", ["litert", "openvino"])
def test_a_quantised_tflite_file_is_fed_and_read_through_its_scales(zoo, target):
    model = {"FP32": "model.tflite", "INT8": toy_formats.save_tflite(zoo.root / "toy/q.tflite", "INT8").name}
    toy_formats.add_case(zoo, "tflite", model=model)
    zoo.run("precision", "-t", target)
    assert [(row["prec"], row["top1"]) for row in zoo.table("topk")] == [("FP32", "75.00%"), ("INT8", "75.00%")]
    zoo.case("toy", model=model, harness={"type": "agreement"})
    zoo.run("precision", "-t", target)
    assert 1e-4 < float(zoo.table("agreement")[1]["max_error"]) < 0.05


def test_a_quantised_input_gets_pixels_through_its_scale_and_refuses_another_scale():
    of_pixels, of_shares = (Tensor("x", (2,), "int8", scale, -128) for scale in (1.0, 1 / 255))
    for dtype in ("uint8", "float32"):
        assert as_input(np.array([0, 200], dtype), of_pixels).tolist() == [-128, 72]
    assert as_input(np.array([-5, 100], "int32"), of_pixels).tolist() == [-5, 100]
    assert as_input(np.array([0.001, 50], "f4"), of_shares).tolist() == [-128, 127]
    for values, tensor in (([0.2, 0.9], of_pixels), ([90.0, 200.0], of_shares), ([0, 200], of_pixels)):
        with pytest.raises(InputError, match=r"is quantised for values from 0 to|would be cut off"):
            as_input(np.array(values), tensor)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", "openvino"])
def test_a_model_of_over_2_gib_is_timed_quantised_and_built_again_when_a_weight_changes(zoo, target):
    width, layers = 8192, 9
    nodes = [node("MatMul", [f"x{n}", f"w{n}"], f"x{n + 1}") for n in range(layers)]
    weights = {f"w{n}": np.zeros((1, 1), "f4") for n in range(layers)}
    file = toy.save_graph(zoo.root / "m/model.onnx", nodes, {"x0": ["batch", width]}, {f"x{layers}": None}, weights)
    model, identity = onnx.load(file), np.eye(width, dtype="f4")
    for n, tensor in enumerate(model.graph.initializer):
        onnx.external_data_helper.set_external_data(tensor, f"w{n}.bin")
        tensor.dims[:] = identity.shape
        tensor.ClearField("raw_data")
        (identity * (1 + n / 99)).tofile(zoo.root / f"m/w{n}.bin")  # OpenVINO stores equal ones once
    file.write_bytes(model.SerializeToString())
    (zoo.root / "m/data").mkdir()
    for label in range(4):
        np.save(zoo.root / f"m/data/{label}.npy", identity[label] + identity[5] / 2)
    zoo.write("m/data/val.txt", "".join(f"{label}.npy {label}\n" for label in range(4)))
    data = {"preprocess": "arrays", "source": {"folder": "data", "smoke": True}}
    keys = {
        "input": data,
        "harness": {"type": "topk"},
        "precisions": ["FP32", "INT8"],
        "time_rounds": 2,
        "processes": 1,
    }
    zoo.case("m", model="model.onnx", **keys)
    zoo.run("run", "-t", target)
    assert float(zoo.table()[0]["artifact_size(MiB)"]) > 2048 > float(zoo.table()[1]["artifact_size(MiB)"])
    assert float(zoo.table()[0]["gops"]) == pytest.approx(2 * layers * width**2 / 1e9, rel=1e-3)
    zoo.run("precision", "-t", target)
    assert [row["top1"] for row in zoo.table("topk")] == ["100.00%"] * 2
    identity[0, 0] = 0
    identity.tofile(zoo.root / "m/w8.bin")
    zoo.run("precision", "-t", target, "--set=precisions=FP32")
    assert zoo.table("topk")[0]["top1"] == "75.00%"


@pytest.mark.reference
def test_mlperf_tinys_files_run_on_litert(zoo):
    for file in sorted(shared("data/mlperf-tiny").glob("*.tflite")):
        zoo.run("init", file)
    zoo.run("run", "--full", "--set=processes=1", "--set=time_rounds=3")
    assert [(row["prec"], row["target"], row["status"]) for row in zoo.table()] == [
        ("FP32", "litert", "ok"),
        ("INT8", "litert", "ok"),
    ]
