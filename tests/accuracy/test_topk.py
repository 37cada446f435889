import shutil

import pytest

import toy
from tpu_bench.harness.topk import HARNESS


def cells(zoo, *columns):
    return [tuple(row[column] for column in columns) for row in zoo.table("topk")]


@pytest.mark.thorough
def test_topk_gives_the_known_answer_at_every_batch_size(zoo):
    toy.save_images(zoo.root / "other", seed=100)
    keys = {"shapes": [[1, 3, 16, 16], [3, 3, 16, 16]], "calibration": {"source": "$(root)/other"}}
    toy.add_scored_case(zoo, count=20, wrong=5, precisions=["INT8", "FP32"], **keys)
    assert "75.00%" in zoo.run("precision").stdout
    rows = zoo.table("topk")
    assert ",".join(rows[0]).startswith("name,top1,top5,dataset,samples,top1_ci_low,top1_ci_high,fp32_agreement,")
    assert [row["name"] for row in rows] == [f"toy_1_{prec}_{n}x3x16x16" for n in (1, 3) for prec in ("FP32", "INT8")]
    expected = ("75.00%", "75.00%", "images", "20", "53.13%", "88.81%", "100.00%")
    assert {tuple(row.values())[1:8] for row in rows} == {expected}


@pytest.mark.thorough
def test_calibration_images_are_never_scored(zoo):
    toy.add_scored_case(zoo, count=24, precisions=["FP32", "INT8"], calibration={"samples": 9})
    zoo.run("precision")
    assert cells(zoo, "samples", "note") == [("15", "9 calibration samples left out")] * 2

    toy.save_images(zoo.root / "other", seed=20)  # the same seeds from 20 on, but other colours
    shutil.copy(zoo.root / "images/3.png", zoo.root / "other/0.png")
    zoo.run("precision", "--set", "calibration={source: other}")
    assert cells(zoo, "samples", "note") == [("23", "1 calibration sample left out")] * 2

    shutil.copytree(zoo.root / "images", zoo.root / "copy")
    assert "none is left to score" in zoo.error("precision", "--set", "calibration={source: copy}")


@pytest.mark.thorough
def test_a_smoke_set_is_the_one_exception_and_its_rows_say_so(zoo):
    source = {"folder": "$(root)/images", "smoke": True}
    toy.add_scored_case(zoo, precisions=["INT8"], input=toy.INPUT | {"source": source})
    note = "smoke test: 16 samples, too few for a tight gate; INT8 is calibrated on samples of this same set"
    assert note in zoo.run("precision").stdout
    assert cells(zoo, "samples", "fp32_agreement", "note") == [("16", "N/A", note)]


@pytest.mark.thorough
def test_a_score_is_reused_only_until_the_data_or_the_model_changes(zoo):
    toy.add_scored_case(zoo)
    zoo.run("precision")
    assert zoo.ran("precision") == []
    toy.save_images(zoo.root / "images", wrong=4)
    zoo.run("precision")
    assert cells(zoo, "top1") == [("75.00%",)]
    toy.save_model(zoo.root / "toy/model.onnx", gain=-1)
    zoo.run("precision", "--limit", 8)
    ((*scored, note),) = cells(zoo, "top1", "samples", "note")
    assert scored == ["25.00%", "8"] and note.startswith("limited to 8 of 16 samples; at chance level")


@pytest.mark.thorough
def test_scores_that_are_not_numbers_are_a_failure_and_no_accuracy(zoo):
    toy.add_scored_case(zoo)
    toy.save_model(zoo.root / "toy/model.onnx", gain=float("nan"))
    assert "images/0.png: the model's scores for this sample hold NaN" in zoo.error("precision", code=1)
    assert cells(zoo, "top1", "status") == [("N/A", "failed")]


def test_a_label_that_the_model_does_not_have_names_the_image(zoo):
    toy.add_scored_case(zoo)
    zoo.write("images/val.txt", "0.png 0\n1.png 8\n")
    assert "images/1.png: its label 8 is out of range" in zoo.error("precision")


@pytest.mark.thorough
def test_class_folders_give_labels_only_when_nothing_is_guessed(zoo):
    toy.add_case(zoo, input=toy.INPUT, harness={"type": "topk"})
    for corner, name in ((1, "blue"), (4, "red")):
        (zoo.root / "images" / name).mkdir(parents=True)
        toy.picture(corner).save(zoo.root / "images" / name / "a.jpg")
    assert "2 class folders or names but the model has 8 classes" in zoo.error("precision")
    zoo.write("images/classes.txt", "# colours\nblack\nBlue sky\ngreen\ncyan\nred\n")
    zoo.run("precision")
    assert cells(zoo, "top1") == [("100.00%",)]


@pytest.mark.thorough
def test_preprocessing_that_does_not_fit_the_model_says_how(zoo):
    toy.add_scored_case(zoo, input=toy.INPUT | {"layout": "hwc"})
    assert "into [16, 16, 3], but the model takes [3, 16, 16]" in zoo.error("precision")


def test_a_selection_with_no_harness_is_no_pass(zoo):
    toy.add_case(zoo)
    assert "nothing to do: passed over 1 case with no `harness`" in zoo.error("precision")


@pytest.mark.parametrize(("hits", "total", "interval"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611))])
def test_the_interval_is_wilsons(hits, total, interval):
    metrics = HARNESS.score([[0]] * total, [0] * hits + [1] * (total - hits), None)
    assert (metrics["top1_ci_low"].value, metrics["top1_ci_high"].value) == pytest.approx(interval, abs=5e-5)


@pytest.mark.thorough
def test_another_package_can_add_a_harness(zoo):
    zoo.write(".site/extra-1.dist-info/METADATA", "Name: extra\nVersion: 1\n")
    zoo.write(".site/extra-1.dist-info/entry_points.txt", "[tpu_bench.harness]\nlabel_sum = extra:HARNESS\n")
    zoo.write(
        ".site/extra.py",
        """
        from tpu_bench.results.record import Metric
        from tpu_bench.harness import Harness
        class LabelSum(Harness):
            metrics = ("total",)
            def predict(self, answer, *_): return int(answer.outputs[0]["scores"].argmax())
            def score(self, predictions, *_): return {"total": Metric(sum(predictions))}
        HARNESS = LabelSum()
        """,
    )
    zoo.env["PYTHONPATH"] = str(zoo.root / ".site")
    toy.add_scored_case(zoo, harness={"type": "label_sum"})
    zoo.run("precision")
    assert zoo.table("label_sum")[0]["total"] == "56"
