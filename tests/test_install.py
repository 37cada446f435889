"""tpu-bench as a user gets it: installed by pip into a new environment, and run in an empty folder."""

import shutil
import subprocess
import sys

import pytest

from farm import free_port
from support import PROJECT, Zoo


@pytest.mark.parametrize(
    "source", [pytest.param("wheel", marks=pytest.mark.thorough), pytest.param("git", marks=pytest.mark.slow)]
)
def test_an_installation_runs_resnet50_in_an_empty_folder_and_then_offline(tmp_path, source):
    """`git` installs what is committed."""
    what = f"git+{PROJECT.as_uri()}"
    if source == "wheel":  # by way of the source archive, which so is checked too
        subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, PROJECT], check=True)
        (what,) = tmp_path.glob("*.whl")
    venv = tmp_path / "my envé"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/python", "-m", "pip", "install", "--quiet", what], check=True)
    assert list(venv.glob("lib/*/site-packages/tpu_bench-*/licenses/LICENSE"))

    here = Zoo(tmp_path / "mes modèles", config=None)
    here.env.pop("PYTHONPATH", None)
    here.command = [venv / "bin/tpu-bench"]
    assert all(case["file"].startswith(str(venv)) for case in here.json("list", "--full"))
    here.run("run", "resnet50", "--set", "time_budget=1")
    assert [(row["prec"], row["gops"], row["status"]) for row in here.table()] == [
        ("FP32", "8.178", "ok"),
        ("INT8", "8.178", "ok"),
    ]
    assert "pip install 'jinja2>=" in here.error("report", "--html", code=1)

    shutil.rmtree(here.out)
    nowhere = f"http://127.0.0.1:{free_port()}"
    here.env |= dict.fromkeys(("http_proxy", "https_proxy", "HF_ENDPOINT", "PIP_INDEX_URL"), nowhere) | {"no_proxy": ""}
    assert "smoke test: 20 samples" in here.run("precision", "resnet50", "--set", "precisions=FP32").stdout
    assert float(here.table("topk")[0]["top1"].rstrip("%")) >= 80
    shutil.rmtree(venv)
