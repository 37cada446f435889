"""Data that does not fit the model is read rightly, refused with the option to give, or noted."""

import json

import numpy as np
import pytest
from onnx import TensorProto
from PIL import Image, ImageOps

from scoring import node, save, save_arrays, save_linear, score, tensor
from tpu_bench.data.image_sets import open_images
from tpu_bench.errors import InputError
from tpu_bench.harness import HARNESSES
from tpu_bench.results.record import Metric

LABELS = [0, 1, 2] * 10
ONE_HOT = np.eye(3, dtype="f4")[LABELS]


def test_a_background_class_names_the_offset(tmp_path):
    save_linear(tmp_path, np.eye(4)[1:])
    save_arrays(tmp_path, ONE_HOT, LABELS)
    with pytest.raises(InputError, match="0 of 30 samples are right, but 30 would be with `label_offset: 1`"):
        score(tmp_path)
    assert (score(tmp_path, label_offset=1).value("top1"), score(tmp_path, label_offset=0).value("top1")) == (1, 0)


def test_labels_that_count_from_one_name_the_offset(tmp_path):
    save_linear(tmp_path, np.eye(3))
    save_arrays(tmp_path, ONE_HOT, np.add(LABELS, 1))
    with pytest.raises(InputError, match="give `label_offset: -1`"):
        score(tmp_path)
    assert score(tmp_path, label_offset=-1).value("top1") == 1


def test_named_classes_leave_open_where_the_background_is(tmp_path):
    save_linear(tmp_path, np.eye(4)[:3])
    save_arrays(tmp_path, ONE_HOT, ["ant", "bee", "cat"] * 10)
    with pytest.raises(InputError, match="give `label_offset: 1`, and if its last is, 0"):
        score(tmp_path)
    assert score(tmp_path, label_offset=0).value("top1") == 1


def test_a_subset_that_was_numbered_anew_is_noted(tmp_path):
    save_linear(tmp_path, np.eye(20)[[17, 5, 11]])
    save_arrays(tmp_path, ONE_HOT, LABELS)
    assert "the model has 20 outputs for 3 classes, and 30 of its answers are none of those" in score(tmp_path).note


@pytest.mark.parametrize(
    ("answers", "labels", "is_noted"),
    [
        ([0] * 30, [0] * 27 + [1, 2, 1], True),  # 90%, by always naming the commonest class
        ([0, 0, 0, 1, 1, 1, 2, 2, 2] * 3, [0, 1, 2] * 9, True),
        ([0, 1, 2] * 6 + [1, 2, 0] * 4, LABELS, False),
        ([1, 1], [1, 1], False),
    ],
)
def test_a_score_at_chance_level_is_noted(tmp_path, answers, labels, is_noted):
    save_linear(tmp_path, np.eye(3))
    save_arrays(tmp_path, np.eye(3)[answers], labels)
    assert ("at chance level" in score(tmp_path).note) is is_noted


@pytest.mark.parametrize(
    ("harness", "metric", "low", "high"), [("similarity", "spearman", 0.1, 0.3), ("coco", "ap50", 0, 0.1)]
)
def test_the_other_harnesses_note_chance_too(harness, metric, low, high):
    notes = [HARNESSES.get(harness).doubts({metric: Metric(value)}, 100) for value in (low, high)]
    assert list(map(len, notes)) == [1, 0]


def pixel_score(folder, dtype, **options):
    nodes = [node("Cast", ["x"], ["f"], to=TensorProto.FLOAT), node("ReduceMean", ["f"], ["y"], axes=[2, 3])]
    save(folder, nodes, [tensor("x", [1, 3, 4, 4], dtype)], [tensor("y", [1, 3, 1, 1])])
    for index in range(3):
        (folder / f"set/{index}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), tuple(150 + 80 * (x == index) for x in range(3))).save(folder / f"set/{index}/a.png")
    return score(folder, data={"preprocess": "image", **options}).value("top1")


@pytest.mark.parametrize(("dtype", "options"), [("u1", {}), ("i4", {}), ("i1", {"scale": 1, "mean": [128]})])
def test_an_integer_input_gets_whole_pixels(tmp_path, dtype, options):
    assert pixel_score(tmp_path, dtype, **options) == 1


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        ("u1", {"mean": [0.5], "std": [0.5]}, "rounded away.*`scale: 1` and no `mean`"),
        ("i1", {}, "rounded away.*`mean: 128`"),
        ("i1", {"scale": 1}, "from 150 to 230 would be cut off"),
    ],
)
def test_pixels_that_an_integer_input_would_lose_are_refused(tmp_path, dtype, options, message):
    with pytest.raises(InputError, match=message):
        pixel_score(tmp_path, dtype, **options)


def coco_box(folder, listed, box, orientation=1, **options):
    """The stored photo is 200x100, with a white box at [20, 10, 60, 40]. Return our box, and where the white is."""
    photo, exif = Image.new("L", (200, 100)), Image.Exif()
    photo.paste(255, (20, 10, 80, 50))
    exif[0x0112] = orientation
    photo.save(folder / "a.png", exif=exif)
    images = [{"id": 1, "file_name": "a.png", "width": listed[0], "height": listed[1]}]
    annotations = [{"image_id": 1, "category_id": 1, "bbox": box}]
    (folder / "instances.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": [{"id": 1}]})
    )
    dataset = open_images({"source": {}, **options}, folder)
    upright, label = ImageOps.exif_transpose(Image.open(folder / "a.png")), dataset.entries[0].label
    assert (label["width"], label["height"]) == upright.size
    assert ("notes" in dataset.facts) is (upright.size != listed and not options)
    left, top, right, bottom = upright.getbbox()
    return label["boxes"][0]["bbox"], pytest.approx([left, top, right - left, bottom - top])


@pytest.mark.parametrize(
    ("listed", "box", "orientation", "options"),
    [
        *(((200, 100), [20, 10, 60, 40], orientation, {}) for orientation in (1, 5, 6, 7, 8)),
        *(((200, 100), [20, 10, 60, 40], orientation, {"boxes_in": "stored"}) for orientation in (2, 3, 4)),
        ((100, 200), [50, 20, 40, 60], 6, {}),  # drawn on the upright photo
        ((200, 100), [10, 120, 40, 60], 8, {}),  # the same, but listed with the stored size
        ((400, 200), [40, 20, 120, 80], 1, {}),  # the photos were scaled down
        ((1000, 1000), [100, 100, 300, 400], 1, {}),  # or squeezed
        ((50, 50), [20, 10, 60, 40], 1, {}),  # the sizes are placeholders
        ((200, 200), [20, 10, 60, 40], 1, {"boxes_in": "photo"}),
        ((200, 200), [20, 20, 60, 80], 1, {"boxes_in": "listed"}),
    ],
)
def test_boxes_land_on_the_decoded_photo(tmp_path, listed, box, orientation, options):
    ours, white = coco_box(tmp_path, listed, box, orientation, **options)
    assert ours == white


@pytest.mark.parametrize("listed", [(200, 200), (100, 200)])
def test_sizes_with_two_readings_name_the_option(tmp_path, listed):
    with pytest.raises(InputError, match=r"instances.json: it gives a.png the size .00x200, but .* 200x100.*`boxes_in"):
        coco_box(tmp_path, listed, [20, 10, 60, 40])
