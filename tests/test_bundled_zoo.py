"""The real ResNets, from the publisher's weights. The first run downloads 150 MB into the user's cache."""

import subprocess
import sys
import zipfile

import pytest

from support import PROJECT, Zoo, shared


def percent(cell):
    return float(cell.removesuffix("%"))


@pytest.mark.reference
def test_resnet50_reaches_its_reference_accuracy_on_imagenet(tmp_path):
    images, calibration = shared("data/imagenet-val-1300"), shared("data/imagenet-train-200")
    nowhere = Zoo(tmp_path, config=None)
    nowhere.run("precision", "resnet50", f"--set=imagenet={images}", f"--set=imagenet_calibration={calibration}")
    fp32, int8 = nowhere.table("topk")
    assert (fp32["samples"], fp32["dataset"], fp32["note"]) == ("1300", "imagenet-val-1300", "")
    assert percent(fp32["top1"]) == pytest.approx(85.6, abs=1)
    assert percent(int8["top1"]) >= 0.98 * percent(fp32["top1"])
    assert 85 < percent(int8["fp32_agreement"]) < 100
    nowhere.run("clean")


def test_the_wheel_carries_the_zoo_and_runs_in_an_empty_folder(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, PROJECT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.partition("/")[0] for name in wheel.namelist() if "dist-info" not in name} == {"tpu_bench"}
        wheel.extractall(tmp_path / "site")
    nowhere = Zoo(tmp_path / "empty folder", config=None, PYTHONPATH=tmp_path / "site")
    assert [case["file"].startswith(f"{tmp_path}/site") for case in nowhere.json("list", "-l", "nightly.txt")] == [
        True
    ] * 2

    nowhere.run("run", "resnet18", "--set", "time_rounds=3")
    assert [(row["prec"], row["gops"]) for row in nowhere.table()] == [("FP32", "3.628"), ("INT8", "3.628")]
    assert "smoke test: 20 images, too few for a tight gate" in nowhere.run("precision", "resnet18").stdout
    assert nowhere.table("topk")[0]["top1"] == "80.00%"
    nowhere.run("clean")
