"""A zoo's own `harness` and `dataset` packages, written against `tpu_perf`."""

import importlib.util
import threading

import numpy as np
import pytest

import toy
from tpu_bench.compat.infer import SGInfer
from tpu_bench.compat.io import lmdb_data

HARNESS = """
import numpy as np
from PIL import Image
from tpu_perf.harness import harness
from tpu_perf.infer import SGInfer, nptype

@harness("topk")
def score(tree, config, args):
    model = SGInfer(tree.expand_variables(config, args["bmodel"]), devices=tree.global_config["devices"])
    (info,) = model.get_input_info().values()
    folder = tree.expand_variables(config, "$(pictures)")
    lines = [line.split() for line in open(f"{folder}/val.txt")]
    for name, _ in lines:
        pixels = np.asarray(Image.open(f"{folder}/{name}").resize((16, 16))).transpose(2, 0, 1)[None] / 127.5 - 1
        model.put((pixels * info["scale"]).astype(nptype(info["dtype"])))
    model.put()
    hits = 0
    while (result := model.get())[0]:
        hits += int(result[1][0].argmax() == int(lines[result[0] - 1][1]))
    return {"mine": hits / len(lines), "raw": config["pictures"], "count": len(lines), "f32": np.float32(0.5)}
"""
PREPROCESS = """
import numpy as np
from tpu_perf.io import LMDB_Dataset
from tpu_perf.preprocess import preprocess_method

@preprocess_method("numbers")
def prepare(tree, config):
    database = LMDB_Dataset(config["lmdb_out"])
    for word in open(tree.expand_variables(config, config["input"]["file"])).read().split():
        database.put(np.full((1, 2), int(word), np.int8))
    database.put([np.ones(1, np.float32)], labels=[config["input"]["labels"][7]], keys=["last"])
"""


@pytest.fixture
def chip(zoo):
    zoo.env["PYTHONPATH"] = str(toy.add_tpu_perf_case(zoo, pictures="$(root)/dataset/val"))
    return zoo


def add_harness(zoo, source=HARNESS):
    zoo.write("harness/__init__.py", "from . import topk\n")
    zoo.write("harness/topk.py", source)


def test_no_tpu_perf_package_is_installed():
    assert importlib.util.find_spec("tpu_perf") is None


@pytest.mark.thorough
def test_the_built_in_topk_takes_the_offset_that_it_asks_for(chip):
    labels = chip.root / "dataset/val/val.txt"
    labels.write_text("".join(f"{index}.png {index % 8 + 1}\n" for index in range(15)))
    assert "give `label_offset: -1`" in chip.error("precision", "--mlir")
    args = "[{name: INT8, bmodel: $(workdir)/a.bmodel, other: $(defined_by_a_plugin)}]"
    chip.run("precision", "--mlir", "--set", f"harness={{type: topk, label_offset: -1, args: {args}}}")
    assert chip.table("topk")[0]["top1"] == "100.00%"


@pytest.mark.thorough
def test_without_a_topk_of_its_own_a_zoo_gets_the_built_in_one(chip):
    chip.run("precision_benchmark", "--mlir")
    (row,) = chip.table("topk")
    assert list(row.values())[:5] == ["m_1_INT8_2x3x16x16", "80.00%", "80.00%", "val", "15"]
    add_harness(chip, HARNESS.replace('"topk"', '"other"'))
    chip.run("precision", "--mlir")
    assert chip.table("topk") == [row]


@pytest.mark.thorough
def test_a_zoos_harness_wins_and_the_same_one_runs_on_any_backend(chip):
    add_harness(chip)
    keys = {"pictures": "$(root)/dataset/val", "input": toy.INPUT | {"source": "$(pictures)"}}
    toy.add_case(chip, harness={"type": "topk"}, **keys)
    chip.run("precision", "--mlir")
    rows = chip.table("topk")
    assert ",".join(rows[0]).startswith("name,mine,raw,count,f32,")
    assert [(*list(row.values())[1:5], row["target"]) for row in rows] == [
        ("80.00%", "$(root)/dataset/val", "15", "0.5", target) for target in ("BM1684X", "cpu")
    ]


@pytest.mark.thorough
def test_a_package_that_cannot_import_fails_every_case_that_needs_a_harness(chip):
    add_harness(chip, "import a_heavy_dependency\n")
    toy.add_scored_case(chip)
    assert chip.error("precision", "--mlir", code=1).count("harness cannot be imported: ModuleNotFoundError") >= 2
    assert [row["status"] for row in chip.table("topk")] == ["failed", "failed"]
    chip.run("run", "toy")


@pytest.mark.thorough
def test_a_portable_case_keeps_the_built_in_harness_beside_a_zoos_others(zoo):
    add_harness(zoo, HARNESS.replace('"topk"', '"other"'))
    toy.add_scored_case(zoo, count=32, precisions=["FP32", "INT8"], calibration={"samples": 9})
    zoo.run("precision")
    assert [(row["top1"], row["fp32_agreement"]) for row in zoo.table("topk")] == [("100.00%", "100.00%")] * 2


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return None", "must return a dict of metrics"),
        ("return {'top1': float('nan')}", "returned nan for top1"),
        ("import threading as t; t.Thread(target=t.Event().wait).start(); 1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(0)", "did not write"),
        ("SGInfer(f\"{config['workdir']}/a.bmodel\").infer_one(np.ones(3)); return {'top1': 0.0}", "inferences failed"),
    ],
)
def test_a_harness_that_measures_nothing_is_a_failure(chip, body, cause):
    add_harness(chip, HARNESS.partition("    model =")[0] + f"    {body}\n")
    assert cause in chip.error("precision", "--mlir", code=1)


def test_a_missing_bmodel_fails_precision(chip):
    (chip.out / "m-2x3x16x16/a.bmodel").unlink()
    assert "a.bmodel is missing" in chip.error("precision", "--mlir", code=1)


def test_make_lmdb_calls_the_zoos_method_when_its_files_change(zoo):
    zoo.write("dataset/__init__.py", PREPROCESS)
    zoo.write("numbers.txt", "4 5")
    for name in "ab":
        zoo.case(name, cali="never run", input={"preprocess": "numbers", "file": "numbers.txt", "labels": {7: 3}})
    assert len(zoo.ran("make_lmdb")) == 1
    folder = zoo.values("a")["lmdb_out"]
    stored = [(key, array.tolist()) for key, array in lmdb_data(folder)]
    assert stored == [("0000000000__ ", [[4, 4]]), ("0000000001__ ", [[5, 5]]), ("0000000002__last", [1.0])]
    zoo.run("make_lmdb")
    assert "up to date" in next(zoo.out.glob("logs/lmdb-*.log")).read_text()
    zoo.write("numbers.txt", "4 five")
    assert "ValueError" in zoo.error("make_lmdb", code=1)
    assert not list(zoo.root.glob("data/*/*"))


def test_sginfer_streams_as_tpu_perfs_does(tmp_path, monkeypatch):
    monkeypatch.setattr(SGInfer, "session", {"open": "tpu_bench.backends.onnxruntime.session:Session"})
    monkeypatch.setattr(SGInfer, "failures", [])
    model = SGInfer(toy.save_model(tmp_path / "m.onnx", shape=(2, 3, 16, 16)))
    white = np.ones((1, 3, 16, 16), np.float32)
    assert model.get_output_info() == {"scores": {"scale": 1, "dtype": 0, "shape": [2, 8]}}
    assert (model.try_get(), model.empty(), model.infer_all([])) == ((0, [], 0), True, None)
    labelled = model.infer_all(
        [[white], [-white]], lambda index, _: f"#{index}", lambda key, out: (key, out[0].argmax())
    )
    assert labelled == [("#0", 7), ("#1", 0)]

    results = []
    reader = threading.Thread(target=lambda: results.extend(model.get() for _ in range(3)))
    reader.start()
    assert [model.put(white), model.put(white[..., :3]), model.put()] == [1, 2, None]
    reader.join()
    assert (results[0][0], results[0][1][0].shape, results[0][2]) == (1, (1, 8), True)
    assert results[1:] == [(2, [], False), (0, [], 0)]
    assert model.stopped()
    assert model.get_durations()[1] > 0
