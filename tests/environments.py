"""Python environments and wheels for toolchains, made without an index."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy
import onnxruntime
import yaml

# The real runtime, with a pause in each timed round.
SLOW = """
import time as _time
_run = InferenceSession.run_with_iobinding
InferenceSession.run_with_iobinding = lambda *a, **k: (_time.sleep({}), _run(*a, **k))
"""
NEGATE = "\n_run = InferenceSession.run\nInferenceSession.run = lambda *a, **k: [-x for x in _run(*a, **k)]\n"


def runtime_in(folder, code="", version=None):
    """Put ONNX Runtime in a folder, with more code."""
    real = Path(onnxruntime.__file__)
    (copy := folder / "onnxruntime").mkdir(parents=True, exist_ok=True)
    for path in real.parent.iterdir():
        if path.name not in (real.name, "__pycache__") and not (copy / path.name).exists():
            (copy / path.name).symlink_to(path)
    (copy / real.name).write_text(real.read_text() + code + f"\n__version__ = {version!r}\n" * bool(version))
    return folder


def bare_environment(folder, code="", version=None):
    """Return a Python that has only NumPy and ONNX Runtime."""
    site = folder / f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        for path in Path(numpy.__file__).parent.parent.glob("numpy*"):
            (site / path.name).symlink_to(path)
    runtime_in(site, code, version)
    return str(folder / "bin/python")


def save_wheel(folder, name, version, code=""):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


def own_index(zoo):
    """Return a folder of wheels that the zoo's pip settings name as the only source."""
    save_wheel(folder := zoo.root.parent / "wheels", "numpy", "1.0")
    zoo.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder), "PIP_CONFIG_FILE": "/dev/null"}
    return folder


def name_toolchains(zoo, root={}, **toolchains):  # noqa: B006
    zoo.write("config.yaml", yaml.safe_dump({"default_target": "cpu", "toolchains": toolchains, **root}))
