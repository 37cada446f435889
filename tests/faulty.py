"""Small models with one known fault each."""

import numpy as np
from onnx.helper import make_node

import toy

WIDTH, LAYERS = 16, 6
GATE = {"metric": "top1", "at_least": "95%", "of": "FP32"}


def save_chain(path, outlier=None, gain=400, named=True):
    """Rotations, the last of which undoes the others. One channel of `outlier` is scaled up, and then down."""
    random, weights, nodes, whole = np.random.default_rng(0), {}, [], np.eye(WIDTH)
    for number in range(1, LAYERS + 1):
        weight = np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))[0] if number < LAYERS else whole.T
        whole, weights[f"w{number}"] = whole @ weight, weight.astype("f4")
        name = f"/fc{number}/MatMul" * named
        nodes.append(make_node("MatMul", [f"t{number - 1}", f"w{number}"], [f"t{number}"], name))
    if outlier:
        weights[f"w{outlier}"][:, 3] *= gain
        weights[f"w{outlier + 1}"][3] /= gain
    return toy.save_graph(path, nodes, {"t0": [1, WIDTH]}, {f"t{LAYERS}": [1, WIDTH]}, weights)


def save_vectors(folder, count=96, scale=1.0, seed=0):
    """Each one's label is its largest entry."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    labels = random.integers(WIDTH, size=count)
    for number, label in enumerate(labels):
        vector = random.uniform(-0.5, 0.5, WIDTH)
        vector[label] = 1
        np.save(folder / f"{number}.npy", (vector * scale).astype("f4"))
    (folder / "val.txt").write_text("".join(f"{number}.npy {label}\n" for number, label in enumerate(labels)))


def add_chain(zoo, outlier=3, named=True, **keys):
    save_chain(zoo.root / "m/m.onnx", outlier, named=named)
    save_vectors(zoo.root / "vectors")
    usual = {"onnx": "m.onnx", "precisions": ["FP32", "INT8"], "harness": {"type": "topk"}, "expect": [GATE]}
    usual |= {"input": {"preprocess": "arrays", "source": "../vectors"}, "calibration": {"samples": 32}}
    return zoo.case("m", **{key: value for key, value in (usual | keys).items() if value is not None})


def save_convolutions(path, wide=(), prelu=None):
    """A `wide` one has its kernel padded with zeros: the same function, and five times the work."""
    random, nodes, weights, last = np.random.default_rng(0), [], {}, "x"
    for number in range(1, 7):
        kernel, more = random.normal(size=(32, 32, 3, 3)).astype("f4") / 12, 2 * (number in wide)
        weights[f"w{number}"] = np.pad(kernel, [(0, 0), (0, 0), (more, more), (more, more)])
        nodes.append(make_node("Conv", [last, f"w{number}"], [f"c{number}"], f"conv{number}", pads=[1 + more] * 4))
        kind, slope = ("PRelu", ["slope"]) if number == prelu else ("Relu", [])
        nodes.append(make_node(kind, [f"c{number}", *slope], [last := f"a{number}"], f"act{number}"))
    weights |= {"slope": np.float32([0.25])} if prelu else {}
    return toy.save_graph(path, nodes, {"x": [1, 32, 32, 32]}, {last: [1, 32, 32, 32]}, weights)


def add_convolutions(zoo, **keys):
    save_convolutions(zoo.root / "m/m.onnx")
    return zoo.case("m", onnx="m.onnx", threads=1, **keys)
