"""The Python API. docs/api.md describes it."""

from __future__ import annotations

import os
from typing import Any

from tpu_bench.backends import probe
from tpu_bench.engine import needs, programs
from tpu_bench.pipeline import review
from tpu_bench.pipeline.options import Options, read_options
from tpu_bench.pipeline.result import Result
from tpu_bench.pipeline.stage import run_stage
from tpu_bench.system.redaction import remember_secrets

Name = str | os.PathLike[str]


class Zoo:
    """A tree of `config.yaml` files. Each method is the command of its name, and takes its flags as keywords."""

    def __init__(self, path: Name | None = None, outdir: Name | None = None) -> None:
        """With no `path`, the zoo is found from the current folder."""
        self._place = {"root": None if path is None else os.path.abspath(os.path.expanduser(path)), "outdir": outdir}

    def build(self, *models: Name, **options: Any) -> Result:
        return self._stage("build", models, options)

    def lmdb(self, *models: Name, **options: Any) -> Result:
        return self._stage("lmdb", models, options)

    def run(self, *models: Name, **options: Any) -> Result:
        return self._stage("run", models, options)

    def precision(self, *models: Name, **options: Any) -> Result:
        return self._stage("precision", models, options)

    def compare(self, old: Name | None = None, *new: Name, **options: Any) -> Result:
        """The defaults are `previous` and `latest`."""
        return review.compare(None if old is None else str(old), list(map(str, new)), self._options("compare", options))

    def _stage(self, stage: str, models: tuple[Name, ...], given: dict[str, Any]) -> Result:
        options = self._options(stage, given | {"models": models} if models else given)
        # The caller may have installed another toolchain since its last call.
        for remembered in (needs.answer, programs.package_digest, probe.ask):
            remembered.cache_clear()
        words = [*map(repr, models), *(f"{name}={value!r}" for name, value in given.items() if name != "set")]
        words += [f"set={list(options.set)!r}"] if options.set else []
        return run_stage(stage, options, f"tpu_bench.Zoo.{stage}({', '.join(words)})")

    def _options(self, command: str, given: dict[str, Any]) -> Options:
        remember_secrets("", dict(os.environ))
        return read_options(self._place | given, command)
