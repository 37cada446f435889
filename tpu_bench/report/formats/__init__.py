"""The formats of `tpu-bench report`. Each turns Findings into a file's bytes, and gets a flag of its name."""

from __future__ import annotations

from collections.abc import Callable

from tpu_bench.registry import Registry
from tpu_bench.report.findings import Findings

FORMATS: Registry[Callable[[Findings], bytes]] = Registry(
    "report", {name: f"{__name__}.{name}:render" for name in ("html", "xlsx", "markdown", "junit", "json")}
)
