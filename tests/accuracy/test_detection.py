"""Detectors that always give the same boxes, on a 200x100 image with a cat (id 17) and a dog (id 18)."""

import json

import numpy as np
import pytest
from onnx import helper
from PIL import Image

import toy

TRUTH = {17: [20, 10, 60, 40], 18: [120, 50, 40, 40]}
# In a 64x64 letterbox the image is scaled by 0.32 and starts 16 down. Centre x, centre y, width, height:
CAT, DOG, NOTHING = [16, 25.6, 19.2, 12.8], [44.8, 38.4, 12.8, 12.8], [58, 20, 6, 6]
# The cat twice, which suppression must mend; and a wrong dog ahead of the right one, which halves that class.
BOXES, SCORES = [CAT, CAT, NOTHING, DOG], [[0.9, 0], [0.8, 0], [0, 0.7], [0, 0.6]]
OUTPUTS = {
    "yolov8": {"out": np.hstack([BOXES, SCORES]).T},
    "yolov5": {"out": np.hstack([BOXES, np.ones((4, 1)), SCORES])},
    "detr": {
        "logits": np.eye(20)[[17, 18, 18]] * [[9], [8], [7]],
        "pred_boxes": [[0.25, 0.3, 0.3, 0.4], [0.9, 0.1, 0.1, 0.1], [0.7, 0.7, 0.2, 0.4]],
    },
}


def add_detector(zoo, decoder, outputs=None):
    outputs = {name: np.float32([table]) for name, table in (outputs or OUTPUTS[decoder]).items()}
    nodes = [
        helper.make_node("ReduceMean", ["image"], ["mean"], keepdims=0),
        helper.make_node("Sub", ["mean", "mean"], ["zero"]),
    ]
    nodes += [helper.make_node("Add", [f"fixed_{name}", "zero"], [name]) for name in outputs]
    weights = {f"fixed_{name}": table for name, table in outputs.items()}
    toy.save_graph(
        zoo.root / "m/model.onnx", nodes, {"image": [1, 3, 64, 64]}, {k: v.shape for k, v in outputs.items()}, weights
    )
    annotations = {
        "images": [{"id": 7, "file_name": "a.png", "width": 200, "height": 100}],
        "categories": [{"id": 18}, {"id": 17}],
        "annotations": [{"id": 0, "image_id": 7, "category_id": key, "bbox": box} for key, box in TRUTH.items()],
    }
    Image.new("RGB", (200, 100)).save(zoo.write("coco/val2017/a.png", b""))
    fit = {"resize": [64, 64]} if decoder == "detr" else {"letterbox": 64}
    zoo.case(
        "m",
        onnx="model.onnx",
        input={"preprocess": "image", "source": "../coco", **fit},
        harness={"type": "coco", "decoder": decoder},
    )
    return zoo.write("coco/annotations/instances_val2017.json", json.dumps(annotations))


@pytest.mark.thorough
@pytest.mark.parametrize("decoder", OUTPUTS)
def test_each_decoder_gives_the_known_map(zoo, decoder):
    add_detector(zoo, decoder)
    zoo.run("precision")
    assert [zoo.table("coco")[0][column] for column in ("map", "ap75", "samples")] == ["0.750", "0.750", "1"]


@pytest.mark.thorough
def test_the_wrong_decoder_and_a_broken_annotation_are_named(zoo):
    annotations = add_detector(zoo, "yolov5", {"out": np.zeros((6, 40))})
    assert "finds 35 classes in the output, but there are 2 categories" in zoo.error("precision")
    annotations.write_text(annotations.read_text().replace('"bbox"', '"box"'))
    assert "instances_val2017.json: annotations[0] has no 'bbox'" in zoo.error("precision")


@pytest.mark.thorough
def test_a_detector_that_finds_nothing_scores_zero(zoo):
    add_detector(zoo, "yolov8", {"out": np.zeros((6, 40))})
    zoo.run("precision")
    assert float(zoo.table("coco")[0]["map"]) == 0


def test_suppression_keeps_overlapping_boxes_of_other_classes():
    from tpu_bench.harness.detectors import yolo

    table = np.hstack([[CAT, CAT, CAT], [[0.9, 0], [0.8, 0], [0, 0.7]]]).T
    found = yolo({"out": table}, {"decoder": "yolov8"}, [17, 18])
    assert (found.scores.tolist(), found.categories.tolist()) == ([0.9, 0.7], [17, 18])
