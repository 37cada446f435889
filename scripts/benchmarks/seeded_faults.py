"""Puts one known fault into a model. Each edit keeps the function that the FP32 graph computes."""

from __future__ import annotations

import statistics
import time

import tpu_bench  # noqa: F401  (switches telemetry off)

# isort: split
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

LEAST_SLOWDOWN = 0.10


def copied(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(model.SerializeToString())


def weight(model: onnx.ModelProto, name: str) -> np.ndarray:
    return next(numpy_helper.to_array(each).copy() for each in model.graph.initializer if each.name == name)


def set_weight(model: onnx.ModelProto, name: str, array: np.ndarray) -> None:
    next(each for each in model.graph.initializer if each.name == name).CopyFrom(numpy_helper.from_array(array, name))


def widened(model: onnx.ModelProto, place: int, more: int) -> onnx.ModelProto:
    """Pad a convolution's kernel with zeros."""
    node = (model := copied(model)).graph.node[place]
    kernel = np.pad(weight(model, node.input[1]), [(0, 0), (0, 0), (more, more), (more, more)])
    set_weight(model, node.input[1], kernel)
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    given |= {"pads": [each + more for each in given.get("pads", [0] * 4)], "kernel_shape": kernel.shape[2:]}
    node.ClearField("attribute")
    node.attribute.extend(helper.make_attribute(*each) for each in given.items())
    return model


def repeated(model: onnx.ModelProto, place: int, times: int) -> onnx.ModelProto:
    """Put a node in a loop of the same name."""
    node = (model := copied(model)).graph.node[place]
    (inner := onnx.NodeProto()).CopyFrom(node)
    inner.name, inner.output[0] = "again", "result"
    value, kinds = helper.make_tensor_value_info, onnx.TensorProto
    inputs = [value("turn", kinds.INT64, []), value("go", kinds.BOOL, []), value("last", kinds.FLOAT, None)]
    outputs = [value("go on", kinds.BOOL, []), value("result", kinds.FLOAT, None)]
    body = helper.make_graph([inner, helper.make_node("Identity", ["go"], ["go on"])], "body", inputs, outputs)
    constants = {"times": np.array(times), "start": np.zeros((), "f4")}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    node.CopyFrom(helper.make_node("Loop", ["times", "", "start"], node.output, node.name, body=body))
    return model


def slowdown(old: onnx.ModelProto, new: onnx.ModelProto, feed: dict[str, np.ndarray]) -> float:
    """Measured apart from tpu-bench: a bare loop in alternation."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.intra_op_num_threads, options.log_severity_level = 2, 3
    sessions = [onnxruntime.InferenceSession(each.SerializeToString(), options) for each in (old, new)]

    def seconds(session: onnxruntime.InferenceSession) -> float:
        started = time.perf_counter()
        session.run(None, feed)
        return time.perf_counter() - started

    return statistics.median([b / a for a, b in (map(seconds, sessions) for _ in range(23))][3:]) - 1


def slowed(model: onnx.ModelProto, place: int, feed: dict[str, np.ndarray]) -> tuple[onnx.ModelProto, float]:
    """Return the model with a node just slow enough to cost LEAST_SLOWDOWN, and what it does cost."""
    edit, amount = (widened, 1) if model.graph.node[place].op_type == "Conv" else (repeated, 3)
    while (cost := slowdown(model, new := edit(model, place, amount), feed)) < LEAST_SLOWDOWN:
        amount = amount + 1 if edit is widened else int(amount * min(4, 0.14 / max(cost, 0.01))) + 1
    return new, cost


def with_outlier(model: onnx.ModelProto, first: onnx.NodeProto, second: onnx.NodeProto, random) -> onnx.ModelProto:
    """Scale one output channel of a convolution up, and the same input channel of the next one down."""
    model, gain = copied(model), np.float32(random.choice([100, 400, 1000]))
    kernel, bias, later = (weight(model, name) for name in (*first.input[1:], second.input[1]))
    channel = random.choice(np.argsort(bias)[len(bias) // 2 :])  # one that the ReLU lets through
    kernel[channel] *= gain
    bias[channel] *= gain
    later[:, channel] /= gain
    for name, array in zip((*first.input[1:], second.input[1]), (kernel, bias, later), strict=True):
        set_weight(model, name, array)
    return model


def with_shared_scale(model: onnx.ModelProto, node: onnx.NodeProto, random) -> onnx.ModelProto:
    """Join a convolution's input with a far larger multiple of itself, and take it out again."""
    model, tensor = copied(model), node.input[0]
    channels = weight(model, node.input[1]).shape[1]
    constants = {"gain": np.float32([random.choice([100, 400, 1000])]), "zero": np.int64([0]), "one": np.int64([1])}
    constants["channels"] = np.int64([channels])
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    more = [
        helper.make_node("Mul", [tensor, "gain"], ["large"], "enlarge"),
        helper.make_node("Concat", [tensor, "large"], ["joined"], "join", axis=1),
        helper.make_node("Slice", ["joined", "zero", "channels", "one"], ["small"], "part"),
    ]
    place = next(place for place, each in enumerate(model.graph.node) if each.name == node.name)
    model.graph.node[place].input[0] = "small"
    for each in reversed(more):
        model.graph.node.insert(place, each)
    return model
