"""Where a row's time or accuracy went. It takes no part in a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tpu_bench.results.metrics import COSTS

TIME, ACCURACY = "time", "accuracy"
_MOST_KEPT = 10


@dataclass(frozen=True)
class Part:
    """A node of the user's model, with those that are fused with it; or all nodes of one operator type."""

    node: str
    op: str
    nodes: Sequence[str] = ()  # empty for a conversion that the runtime put in beside `node`
    finding: str = ""  # how its structure has changed, or what is wrong with its values
    share: float | None = None  # of the time, or of the change in it

    ms: float | None = None
    old_ms: float | None = None
    change_ms: float | None = None
    interval: Sequence[float] = ()  # of the change, at 95%
    precision: str = ""
    device: str = ""

    error: float | None = None  # that it adds to its own output
    effect: float | None = None  # of that error alone, on the model's outputs


@dataclass(frozen=True)
class Explanation:
    row: str
    kind: str  # TIME or ACCURACY
    line: str  # all of it, in brief
    against: str = ""  # the old side, or FP32; empty for a timing by itself
    is_explained: bool = True  # if not, `line` says why
    culprits: Sequence[Part] = ()  # the best first
    nodes: Sequence[Part] = ()
    operators: Sequence[Part] = ()

    ms: float | None = None  # this and the next three are from rounds that were not profiled
    old_ms: float | None = None
    change_ms: float | None = None
    interval: Sequence[float] = ()
    processes: int = 0
    unexplained: float | None = None  # the share of the change that no culprit has
    outside_ms: float | None = None  # of the time, or of the change, in no node; the profiler's own cost lowers it

    error: float | None = None  # of the outputs
    samples: int = 0  # that were compared
    flipped: int = 0

    @staticmethod
    def covers(metric: str) -> bool:
        """A profile does not show what a model takes to build, to load or to hold."""
        return metric not in (*COSTS, "peak_memory", "device_memory", "load_time", "first_inference")

    @property
    def summary(self) -> str:
        return self.line if self.is_explained else f"not explained: {self.line}"

    @property
    def in_brief(self) -> Explanation:
        """As a run keeps it."""
        names = ("culprits", "nodes", "operators")
        return replace(self, **{name: getattr(self, name)[:_MOST_KEPT] for name in names})
