"""The classifier of `toy.py` as a PyTorch module, a JAX function and a `.tflite` file."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import toy

WEIGHT = 2 * toy.CORNERS - 1
TORCH = f"""
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.corners = torch.nn.Linear(3, 8, bias=False)
        self.corners.weight.data = torch.tensor({WEIGHT.tolist()})

    def forward(self, image):
        return {{"scores": self.corners(image.mean((2, 3)))}}

def make():
    return Net(), torch.zeros(1, 3, 16, 16)
"""
JAX = f"""
import jax.numpy as jnp

def make():
    corners = jnp.array({WEIGHT.tolist()})
    return lambda image: {{"scores": image.mean((2, 3)) @ corners.T}}, jnp.zeros((1, 3, 16, 16))
"""
GOPS = 2 * 3 * 8 / 1e9


def made(kind, **fields):
    vars(table := kind()).update(fields)
    return table


def save_tflite(path, prec="FP32", custom=None):
    """Its batch size is open. In INT8, so are its input and its output."""
    buffers, tensors, types = [schema.BufferT()], [], schema.TensorType

    def tensor(name, shape, scale, data=None):
        kind = types.INT32 if not scale else types.INT8 if prec == "INT8" else types.FLOAT32
        if data is not None:
            stored = np.array(data, {types.INT32: "i4", types.INT8: "i1", types.FLOAT32: "f4"}[kind])
            stored = stored * round(1 / scale) if kind == types.INT8 else stored
            buffers.append(made(schema.BufferT, data=np.frombuffer(stored.tobytes(), np.uint8)))
        fields = {"buffer": len(buffers) - 1} if data is not None else {"shapeSignature": [-1, *shape[1:]]}
        if kind == types.INT8:
            zero = 0 if data is not None else -3
            fields["quantization"] = made(schema.QuantizationParametersT, scale=[scale], zeroPoint=[zero])
        tensors.append(made(schema.TensorT, name=name, shape=shape, type=kind, **fields))
        return len(tensors) - 1

    image, mean = tensor(f"image_{prec}", [1, 16, 16, 3], 1 / 32), tensor("mean", [1, 3], 1 / 128)
    axes, weight = tensor("axes", [2], 0, [1, 2]), tensor("weight", [8, 3], 1 / 100, WEIGHT)
    scores, options = tensor("scores", [1, 8], 1 / 50), schema.BuiltinOptions
    nodes = [
        ([image, axes], mean, options.ReducerOptions, schema.ReducerOptionsT()),
        ([mean, weight, -1], scores, options.FullyConnectedOptions, schema.FullyConnectedOptionsT()),
    ]
    operators = [
        made(
            schema.OperatorT, opcodeIndex=n, inputs=inputs, outputs=[output], builtinOptionsType=kind, builtinOptions=x
        )
        for n, (inputs, output, kind, x) in enumerate(nodes)
    ]
    codes = (
        schema.BuiltinOperator.CUSTOM if custom else schema.BuiltinOperator.MEAN,
        schema.BuiltinOperator.FULLY_CONNECTED,
    )
    model = made(
        schema.ModelT,
        version=3,
        operatorCodes=[
            made(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code, customCode=custom)
            for code in codes
        ],
        subgraphs=[made(schema.SubGraphT, tensors=tensors, inputs=[image], outputs=[scores], operators=operators)],
        buffers=buffers,
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(builder.Output())
    return path


def add_case(zoo, form, code="", **keys):
    """`form` is torch, jax or tflite. It should get 75%."""
    toy.save_images(zoo.root / "images", count=16, wrong=4)
    if form == "tflite":
        model, data = save_tflite(zoo.root / "toy/model.tflite").name, toy.INPUT | {"layout": "HWC"}
    else:
        zoo.write("toy/net.py", (TORCH if form == "torch" else JAX) + code)
        model, data = {form: "net.py:make"}, toy.INPUT
    usual = {"model": model, "input": data, "harness": {"type": "topk"}, "time_rounds": 5, "processes": 1}
    return zoo.case("toy", **usual | keys)
