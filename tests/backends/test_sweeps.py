import re

import pytest

import toy


@pytest.mark.thorough
def test_batches_and_threads_are_swept_and_targets_stand_side_by_side(zoo):
    toy.add_case(zoo, shapes=[[2, 3, 16, 16]], gops=4, batch_sizes=[1, 8], threads=1, precisions=["FP32", "BF16"])
    table = re.sub(r"\[\d\]", "", zoo.run("run", "-t", "cpu,openvino").stdout)  # a busy machine adds footnotes
    lines = [line.split() for line in table.splitlines()]
    rows = [row for row in zoo.table() if row["prec"] == "FP32"]
    assert [(row["target"], row["batch"], row["gops"], row["threads"]) for row in rows] == [
        (target, batch, gops, "1")
        for target in ("cpu", "openvino")
        for batch, gops in (("1", "2.000"), ("8", "16.000"))
    ]
    assert lines[0] == ["name", "prec", "shape", "threads", "metric", "cpu", "openvino"]
    assert lines[1] == ["toy", "FP32", "1x3x16x16", "1", "time(ms)", rows[0]["time(ms)"], rows[2]["time(ms)"]]
    assert "unsupported" in lines[2]


def test_batch_sizes_need_shapes(zoo):
    toy.add_case(zoo, batch_sizes=[1, 2])
    assert "toy/config.yaml:4: error: `batch_sizes` needs `shapes`" in zoo.error("check")


def test_runs_on_chooses_a_case_s_targets(zoo):
    toy.add_case(zoo, runs_on=["openvino", "iree"])
    toy.add_case(zoo, "other")
    assert [case["target"] for case in zoo.json("list")] == ["cpu", "openvino"]
    assert [(case["name"], case["target"]) for case in zoo.json("list", "-t", "cpu,iree")][2:] == [("toy", "iree")]
