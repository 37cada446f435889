import statistics

import numpy as np
import onnx
import pytest
from onnx import helper

import toy
from tpu_bench.system.files import read_json

TPU_PERF_COLUMNS = "name,version,prec,shape,gops,time(ms),mac_utilization,ddr_utilization,cpu_usage"


@pytest.mark.thorough
def test_run_builds_what_is_missing_and_times_each_variant_alone(zoo):
    shapes = [[1, 3, 16, 16], [4, 3, 16, 16]]
    toy.add_scored_case(zoo, shapes=shapes, precisions=["FP32", "INT8", "FP16"], time_rounds=100)
    records = zoo.json("run")["records"]
    rows = zoo.table()
    assert ",".join(rows[0]).startswith(f"{TPU_PERF_COLUMNS},target,measurement,")
    assert [(row["prec"], row["status"]) for row in rows] == [
        ("FP32", "ok"),
        ("INT8", "ok"),
        ("FP16", "unsupported"),
    ] * 2
    assert (rows[2]["time(ms)"], rows[2]["measurement"]) == ("N/A", "N/A")

    row, samples = rows[4], records[4]["samples"][0]
    assert (row["shape"], row["target"], row["measurement"], len(samples)) == ("4x3x16x16", "cpu", "measured", 100)
    assert (row["mac_utilization"], row["ddr_utilization"]) == ("N/A", "N/A")
    expected = {"gops": 4 * toy.GOPS, "time(ms)": statistics.fmean(samples), "p99(ms)": np.percentile(samples, 99)}
    expected["throughput(samples/s)"] = 4000 / statistics.fmean(samples)
    assert {column: float(row[column]) for column in expected} == pytest.approx(expected, rel=0.01)
    assert 20 < float(row["peak_memory(MiB)"]) < 500

    spans = read_json(zoo.out / "logs/run.trace.json")["traceEvents"][1:]
    for timing in (span for span in spans if "/run-" in span["name"]):
        others = (span for span in spans if span is not timing)
        assert all(s["ts"] >= timing["ts"] + timing["dur"] or s["ts"] + s["dur"] <= timing["ts"] for s in others)

    weights = onnx.load(zoo.out / "toy-1x3x16x16/cpu/INT8.onnx").graph.initializer
    assert [tensor.data_type for tensor in weights if len(tensor.dims) == 4] == [onnx.TensorProto.INT8]
    assert zoo.ran("run", "--set", "shapes=[[1,3,16,16]]") == ["run-FP32", "run-INT8"]


@pytest.mark.thorough
def test_a_zoo_can_add_a_target_with_peaks_and_an_impossible_share_is_flagged(zoo):
    zoo.write("config.yaml", "targets:\n  mine: {backend: onnxruntime, tops: {FP32: 2}}\n")
    toy.add_case(zoo, gops=1000)
    result = zoo.run("run", "-t", "cpu,mine")
    plain, mine = zoo.table()
    assert (plain["mac_utilization"], plain["p99(ms)"], plain["gops"]) == ("N/A", "N/A", "1000.000")
    assert float(mine["mac_utilization"][:-1]) == pytest.approx(100 * 1000 / float(mine["time(ms)"]) / 2, rel=0.01)
    assert "over 100%" in mine["note"]
    assert "over 100%" in result.stdout
    assert [(zoo.out / "toy" / target / "FP32.onnx").exists() for target in ("cpu", "mine")] == [True, True]


@pytest.mark.thorough
def test_a_model_that_stops_building_gets_no_time_and_rerun_failed_completes_the_table(zoo):
    toy.add_case(zoo, "a")
    toy.add_case(zoo, "b")
    zoo.run("run")
    zoo.write("a/model.onnx", "version https://git-lfs.github.com/spec/v1\n")
    assert "a/model.onnx: cannot be read as an ONNX model: it is a Git LFS pointer" in zoo.error("run")
    broken, fine = zoo.table()
    assert (broken["time(ms)"], broken["status"]) == ("N/A", "skipped")
    toy.save_model(zoo.root / "a/model.onnx")
    assert [case["name"] for case in zoo.json("run", "--rerun-failed")["cases"]] == ["a"]
    assert [zoo.table()[0]["status"], zoo.table()[1]] == ["ok", fine]


@pytest.mark.thorough
def test_external_weights_are_inputs_too(zoo):
    toy.add_case(zoo)
    toy.save_model(zoo.root / "toy/model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    zoo.run("build")
    zoo.write("toy/weights", bytes(len((zoo.root / "toy/weights").read_bytes())))
    assert zoo.ran("build") == ["build-FP32", "graph"]


@pytest.mark.thorough
def test_an_export_command_makes_the_model_and_reruns_when_its_script_changes(zoo):
    toy.add_case(zoo, export=["sh", "$(home)/export.sh", "$(home)/model.onnx", "$(onnx)"], onnx="out.onnx")
    zoo.write("toy/export.sh", 'cp "$1" "$2"')
    assert zoo.ran("build") == ["build-FP32", "export", "graph"]
    zoo.write("toy/export.sh", 'cp "$1" "$2"  # the same model')
    assert zoo.ran("build") == ["export"]
    zoo.write("toy/export.sh", "true")
    assert "did not write output/toy/cpu/out.onnx" in zoo.error("build", code=1)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("shape", "keys", "message"),
    [
        (
            (1, 3, 16, 16),
            {"shapes": [[4, 3, 16, 16]]},
            "asks for [4, 3, 16, 16], but the input 'image' is [1, 3, 16, 16]",
        ),
        ((1, 3, "h", "w"), {}, "has the open shape [1, 3, ?, ?]; give `shapes`"),
        ((1, 3, 16, 16), {"shapes": [[[1], [2]]]}, "gives 2 inputs, but the model takes image"),
        ((1, 3, 16, 16), {"precisions": ["INT8"]}, "INT8 needs `input`"),
        ((1, 3, 16, 16), {"onnx": "gone.onnx"}, "toy/config.yaml:1: error: toy/gone.onnx does not exist"),
        (
            (1, 3, 16, 16),
            {"export": "true", "onnx": "$(home)/model.onnx"},
            "names the file that it writes in the workdir",
        ),
    ],
)
def test_a_config_that_does_not_fit_its_model_is_exit_2(zoo, shape, keys, message):
    toy.add_case(zoo, **keys)
    toy.save_model(zoo.root / "toy/model.onnx", shape)
    assert message in zoo.error("build")


@pytest.mark.thorough
def test_a_quantised_model_is_never_labelled_fp32(zoo):
    toy.add_scored_case(zoo, precisions=["int8"])
    zoo.run("build")
    zoo.case("again", onnx="$(outdir)/toy/cpu/INT8.onnx", processes=1)
    assert [row["prec"] for row in zoo.json("run", "again")["records"]] == ["INT8"]


@pytest.mark.parametrize(
    ("node", "x", "w", "multiplies"),
    [
        (helper.make_node("Conv", "xw", "y", group=4, strides=[2, 2]), [1, 4, 9, 9], [8, 1, 3, 3], 8 * 4 * 4 * 9),
        (helper.make_node("ConvTranspose", "xw", "y", strides=[2, 2]), [1, 4, 5, 5], [4, 6, 2, 2], 4 * 25 * 6 * 4),
        (helper.make_node("MatMul", "xw", "y"), [2, 3, 5, 7], [7, 11], 2 * 3 * 5 * 7 * 11),
        (helper.make_node("Gemm", "xw", "y", transA=1, transB=1), [7, 2], [11, 7], 2 * 7 * 11),
        (helper.make_node("Einsum", "xw", "y", equation="ij,jk->ik"), [2, 7], [7, 3], None),
    ],
)
def test_operations_are_counted_or_left_unknown(tmp_path, node, x, w, multiplies):
    model = toy.save_graph(tmp_path / "m.onnx", [node], {"x": x}, {"y": None}, {"w": np.ones(w, np.float32)})
    assert read_json(toy.fix_shapes(model))["gops"] == (multiplies and 2 * multiplies / 1e9)
