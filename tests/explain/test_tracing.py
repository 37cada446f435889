"""Following fused and renamed nodes back, through the real optimiser of ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx.helper import make_node

import toy
from tpu_bench.models.nodes import name_nodes, nodes_of, trace


def fused(tmp_path, nodes, shape, weights):
    file = toy.save_graph(tmp_path / "m.onnx", nodes, {"x": shape}, {"y": None}, weights)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(file, options)
    traced = trace(nodes_of(onnx.load(file)), nodes_of(onnx.load(tmp_path / "optimised.onnx")))
    return [[node.name for node in each] for each in traced if each]


def node(op, inputs, output, **attributes):
    return make_node(op, inputs.split(), [output], f"/{output}/{op}", **attributes)


def test_a_residual_block(tmp_path):
    nodes = [
        *(node("Conv", "x w", "a"), node("BatchNormalization", "a one one one one", "b"), node("Relu", "b", "c")),
        *(node("Conv", "c w", "d"), node("Relu", "d", "e"), node("Conv", "e w", "f"), node("Add", "f c", "g")),
        *(node("Relu", "g", "h"), node("Conv", "h w", "i"), node("Relu", "i", "y")),
    ]
    weights = {"w": np.ones((16, 16, 3, 3), "f4"), "one": np.ones(16, "f4")}
    for each in (each for each in nodes if each.op_type == "Conv"):
        each.attribute.append(onnx.helper.make_attribute("pads", [1] * 4))
    assert fused(tmp_path, nodes, [1, 16, 8, 8], weights) == [
        ["/a/Conv", "/b/BatchNormalization", "/c/Relu"],
        ["/d/Conv", "/e/Relu"],
        ["/f/Conv", "/g/Add", "/h/Relu"],
        ["/i/Conv", "/y/Relu"],
    ]


def test_a_fusion_under_a_new_name(tmp_path):
    nodes = [
        *(node("MatMul", "x w", "a"), node("Softmax", "a", "b"), node("Div", "b root", "c"), node("Erf", "c", "d")),
        *(node("Add", "d one", "e"), node("Mul", "b e", "f"), node("Mul", "f half", "g"), node("Tanh", "g", "y")),
    ]
    weights = {"w": np.ones((8, 8), "f4"), "root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    gelu = ["/c/Div", "/d/Erf", "/e/Add", "/f/Mul", "/g/Mul"]
    weights = {name: np.array(each) for name, each in weights.items()}
    assert fused(tmp_path, nodes, [1, 4, 8], weights) == [["/a/MatMul"], ["/b/Softmax"], gelu, ["/y/Tanh"]]


def test_nodes_with_no_name_or_the_same_one_are_named_after_their_outputs(tmp_path):
    nodes = [make_node("Relu", [a], [b], name) for a, b, name in [("x", "a", "b"), ("a", "b", "b"), ("b", "y", "")]]
    name_nodes(model := onnx.load(toy.save_graph(tmp_path / "m.onnx", nodes, {"x": [1]}, {"y": [1]})))
    assert [each.name for each in model.graph.node] == ["b", "b'", "y"]
