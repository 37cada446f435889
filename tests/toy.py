"""A classifier whose right answers are known: it names the nearest corner of the RGB cube."""

import itertools
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

from tpu_bench.models import FixShapesArgs, Request, graph

CORNERS = np.array(list(itertools.product((0, 1), repeat=3)), np.float32)
SIZE = 16
# Two operations for each multiply-accumulate of the 3x3 convolution and of the 8x8 product.
GOPS = 2 * (8 * SIZE * SIZE * 3 * 9 + 8 * 8) / 1e9
INPUT = {"preprocess": "image", "source": "$(root)/images", "resize": SIZE, "crop": SIZE, "mean": 0.5, "std": 0.5}


def save_graph(path, nodes, inputs, outputs, weights=(), integers=(), **options):
    def values(shapes):
        types = {name: onnx.TensorProto.INT64 if name in integers else onnx.TensorProto.FLOAT for name in shapes}
        return [helper.make_tensor_value_info(name, types[name], shape) for name, shape in shapes.items()]

    constants = [numpy_helper.from_array(array, name) for name, array in dict(weights).items()]
    made = helper.make_graph(nodes, "toy", values(inputs), values(outputs), constants)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(made, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path, **options)
    return path


def save_model(path, shape=("batch", 3, SIZE, SIZE), gain=1.0, convolutions=0, **options):
    kernel = np.broadcast_to((2 * CORNERS - 1)[:, :, None, None] / 9, (8, 3, 3, 3)).astype(np.float32)
    nodes = [
        helper.make_node("Conv", ["image", "kernel"], ["features"], kernel_shape=[3, 3], pads=[1] * 4),
        *(
            helper.make_node("Conv", [f"features{n or ''}", "more"], [f"features{n + 1}"], pads=[1] * 4)
            for n in range(convolutions)
        ),
        helper.make_node("GlobalAveragePool", [f"features{convolutions or ''}"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Gemm", ["flat", "weight", "bias"], ["scores"]),
    ]
    weights = {"kernel": kernel, "weight": np.eye(8, dtype=np.float32) * np.float32(gain), "bias": np.zeros(8, "f4")}
    weights |= {"more": np.full((8, 8, 3, 3), 1 / 72, "f4")} if convolutions else {}
    return save_graph(path, nodes, {"image": shape}, {"scores": [shape[0], 8]}, weights, **options)


def fix_shapes(model, shapes=None, has_samples=False, **request):
    """Run the first build step here. Return its facts' file, which is beside the model as `graph.onnx` is."""
    files = model.with_name("graph.onnx"), model.with_name("graph.json")
    graph.fix_shapes(FixShapesArgs(Request("FP32", shapes, **request), *files, {"has_samples": has_samples}, model))
    return files[1]


def picture(corner, seed=0, size=(24, 20)):
    noise = np.random.default_rng(seed).integers(-20, 20, (*size, 3))
    return Image.fromarray((40 + 170 * CORNERS[corner] + noise).astype(np.uint8))


def save_images(folder, count=16, wrong=0, seed=0):
    """The first `wrong` images get the opposite corner's label, which the model ranks last."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for index in range(count):
        picture(index % 8, seed + index).save(folder / f"{index}.png")
        lines.append(f"{index}.png {7 - index % 8 if index < wrong else index % 8}\n")
    (folder / "val.txt").write_text("".join(lines))
    return folder


def add_case(zoo, name="toy", **keys):
    save_model(zoo.root / name / "model.onnx")
    return zoo.case(name, **{"onnx": "model.onnx", "time_rounds": 5, "processes": 1, **keys})


def add_scored_case(zoo, name="toy", count=16, wrong=0, **keys):
    save_images(zoo.root / "images", count, wrong)
    return add_case(zoo, name, **{"input": INPUT, "harness": {"type": "topk"}, **keys})


def add_tpu_perf_case(zoo, harness="topk", **keys):
    """A case that is scored on the stand-in for `sophon.sail`, whose folder is returned. It should get 80%."""
    save_images(zoo.root / "dataset/val", count=15, wrong=3)
    zoo.write(".vendor/sophon/sail.py", Path(__file__).with_name("fake_sail.py").read_bytes())
    zoo.write("output/m-2x3x16x16/a.bmodel", "a bmodel")
    dataset = {"image_path": "$(root)/dataset/val", "image_label": "dataset/val/val.txt", "bgr2rgb": True}
    dataset |= {"mean": [127.5] * 3, "scale": 1 / 127.5, "resize_dims": 20, "crop_dims": 18, "size": SIZE}
    args = [{"name": "INT8", "bmodel": "$(workdir)/a.bmodel"}]
    zoo.case(
        "m",
        shapes=[[2, 3, 16, 16]],
        deploy="never run",
        dataset=dataset,
        harness={"type": harness, "args": args},
        **keys,
    )
    return zoo.root / ".vendor"
