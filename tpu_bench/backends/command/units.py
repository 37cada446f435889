"""Brings a command's metrics to the units of the columns that they fill."""

from __future__ import annotations

from tpu_bench.errors import InputError, Location
from tpu_bench.results.record import SHARE

_TIME = {"ms": 1, "s": 1e3, "us": 1e-3, "\u00b5s": 1e-3, "\u03bcs": 1e-3, "ns": 1e-6, "min": 6e4}
_MEMORY = {"MiB": 1, "B": 2**-20, "KiB": 2**-10, "GiB": 2**10, "kB": 1e3 / 2**20, "MB": 1e6 / 2**20, "GB": 1e9 / 2**20}
_SHARE = {SHARE: 1, "%": 0.01}
# Each table starts with the column's own unit.
_COLUMNS: dict[str, dict[str, float]] = {
    **dict.fromkeys(("time", "p50", "p90", "p99"), _TIME),
    **dict.fromkeys(("peak_memory", "device_memory"), _MEMORY),
    **dict.fromkeys(("mac_utilization", "ddr_utilization", "cpu_usage"), _SHARE),
    "throughput": {"samples/s": 1, "FPS": 1},
    "power": {"W": 1, "mW": 1e-3},
    "gops": {"GOP": 1},
}


def convert(name: str, value: float, unit: str, where: Location | None = None) -> tuple[float, str]:
    if name not in _COLUMNS:
        return (value / 100, SHARE) if unit == "%" else (value, unit)
    factors = {each.lower(): factor for each, factor in _COLUMNS[name].items()}
    if unit.lower() not in factors:
        raise InputError(f"`{name}` needs a `unit`, one of: {', '.join(_COLUMNS[name])}", where)
    return value * factors[unit.lower()], next(iter(_COLUMNS[name]))
