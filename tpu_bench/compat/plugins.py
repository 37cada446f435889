"""Imports a zoo's plugin packages, in the step that needs them."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
import types
from collections.abc import Sequence
from pathlib import Path

from tpu_bench.errors import BenchError, short_path

_MODULES = ("harness", "preprocess", "infer", "io")


def import_packages(root: str, folders: Sequence[str]) -> None:
    """As under tpu-perf, the zoo's root is the current folder and is first on the import path."""
    package = sys.modules["tpu_perf"] = types.ModuleType("tpu_perf")
    package.__path__ = []
    for name in _MODULES:
        sys.modules[f"tpu_perf.{name}"] = module = importlib.import_module(f"{__package__}.{name}")
        setattr(package, name, module)
    os.chdir(root)
    sys.path.insert(0, root)
    for folder in folders:
        try:
            importlib.import_module(".".join(Path(folder).relative_to(root).parts))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            message = f"the zoo's package {short_path(folder)} cannot be imported: {type(error).__name__}: {error}"
            raise BenchError(message) from error
