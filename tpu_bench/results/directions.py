"""Which way is better, for each metric."""

from __future__ import annotations

import re

from tpu_bench.results.record import HIGHER, LOWER, SHARE, Metric

_LOWER_NAME = re.compile(r"(^|[\W_])(err(or)?s?|loss|[wc]er|mse|mae|rmse|ppl|perplexity|latency|time)($|[\W_])", re.I)
_HIGHER_NAME = re.compile(
    r"(^|[\W_])(acc(uracy)?|top_?\d|m?ap\d*|m?iou|f1|recall|precision|cosine|spearman|pearson|bleu|psnr|ssim|throughput|[qf]ps|t?flops)($|[\W_])",
    re.I,
)
_LOWER_UNITS = frozenset({"ns", "us", "ms", "s", "min", "b", "kib", "mib", "gib", "kb", "mb", "gb", "w", "mw", "j"})


def better(name: str, metric: Metric) -> str:
    """Return HIGHER, LOWER, or nothing where that cannot be told."""
    if metric.better:
        return metric.better
    if metric.unit.lower() in _LOWER_UNITS or _LOWER_NAME.search(name):
        return LOWER
    if metric.unit.lower().endswith(("/s", "fps", "qps")) or _HIGHER_NAME.search(name):
        return HIGHER
    return HIGHER if metric.unit == SHARE and name != "cpu_usage" else ""
