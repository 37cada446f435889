"""Scores small models in the test's own process, with the functions that the steps call."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import toy
from tpu_bench.backends import Model
from tpu_bench.backends.onnxruntime import SESSION
from tpu_bench.data import PrepareArgs
from tpu_bench.data.prepare import prepare
from tpu_bench.harness import HARNESSES, ReferenceArgs, ScoreArgs, ScoredData
from tpu_bench.harness.references import keep_references
from tpu_bench.harness.scoring import score_variant
from tpu_bench.results.record import Record, load_records

node = helper.make_node


def tensor(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def save(folder, nodes, inputs, outputs, **weights):
    constants = [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 2)]
    graph = helper.make_graph(nodes, "test", inputs, outputs, constants)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), folder / "model.onnx")


def save_linear(folder, weights, batch=1):
    inputs, outputs = [tensor("x", [batch, len(weights)])], [tensor("y", [batch, len(weights[0])])]
    save(folder, [node("MatMul", ["x", "w"], ["y"])], inputs, outputs, w=np.float32(weights))


def save_arrays(folder, samples, labels=()):
    """A sample is an array, or a map of them."""
    (folder := folder / "set").mkdir(exist_ok=True)
    names = [f"{index}.np{'z' if isinstance(sample, dict) else 'y'}" for index, sample in enumerate(samples)]
    for name, sample in zip(names, samples, strict=True):
        np.savez(folder / name, **sample) if isinstance(sample, dict) else np.save(folder / name, sample)
    if len(labels):
        (folder / "val.txt").write_text("".join(f"{x} {y}\n" for x, y in zip(names, labels, strict=True)))


def score(folder, harness="topk", data=None, limit=None, renew=False, runtime="a build", graph=(), **options):
    """Return the row of `model.onnx` on `set`, or on noise if there is no such folder."""
    model, database, listing = Model(folder / "graph.onnx", folder / "graph.json", None), None, None
    toy.fix_shapes(folder / "model.onnx", **dict(graph))
    if (source := folder / "set").exists():
        data = {"preprocess": "arrays", "source": {"path": str(source)}, **(data or {})}
        prepare(PrepareArgs(database := folder / "database", source, data, ""))
    scored = ScoredData(model, database, False, limit)
    if HARNESSES.get(harness).compares_outputs:
        keep_references(
            ReferenceArgs(scored, folder / "references", runtime, renew, listing := folder / "kept.json", SESSION)
        )
    args = ScoreArgs(
        blank=Record(harness, "m", "m", "cpu", "FP32"),
        records=folder / "records.json",
        session={"open": "tpu_bench.backends.onnxruntime.session:Session", "artifact": str(model.onnx)},
        harness={"type": harness, **options},
        declared={},
        data=scored,
        predictions=folder / "predictions.json",
        reference=None,
        kept_references=listing,
    )
    score_variant(args)
    return load_records(args.records)[0]
