"""A cluster's parity with one machine, as tables and as a picture."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tpu_bench.errors import import_extra
from tpu_bench.report.tables import UNKNOWN
from tpu_bench.report.terminal import aligned
from tpu_bench.system.files import atomic_write
from tpu_bench.training.parity import Parity, Tolerance, step_text

Row = dict[str, Any]


def _known(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def step_rows(parity: Parity, rows: Sequence[int], columns: Sequence[int]) -> list[Row]:
    tables = {"standalone": parity.standalone, "mean": parity.mean, "error": parity.errors()}
    return [
        {"epoch": parity.steps[row][0], "step": parity.steps[row][1], "metric": parity.metrics[column]}
        | {name: _known(table[row, column]) for name, table in tables.items()}
        for row in rows
        for column in columns
    ]


def summary_rows(parity: Parity, columns: Sequence[int], tolerance: Tolerance | None) -> list[Row]:
    rows = []
    for column in columns:
        errors, spreads = parity.errors()[:, column], (parity.highest - parity.lowest)[:, column]
        worst, widest = (int(np.nan_to_num(values, nan=-1).argmax()) for values in (errors, spreads))
        row = {
            "metric": parity.metrics[column],
            "worst_error": _known(errors[worst]),
            "worst_at": step_text(parity.steps[worst]),
        }
        if tolerance:
            past = np.flatnonzero(parity.excess(tolerance)[:, column] > 0)
            row["first_past_tolerance"] = step_text(parity.steps[past[0]]) if len(past) else "none"
        row |= {"widest_spread": _known(spreads[widest]), "widest_at": step_text(parity.steps[widest])}
        rows.append(row | {"farthest_trainer": int(parity.farthest[widest, column])})
    return rows


def rows_text(rows: Sequence[Row]) -> str:
    def text(value: object) -> str:
        return UNKNOWN if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)

    return aligned(
        [[title.replace("_", " ") for title in rows[0]], *(list(map(text, row.values())) for row in rows)],
        numbers_right=True,
    )


def plot(parity: Parity, columns: Sequence[int], path: Path) -> None:
    figure = import_extra("matplotlib.figure", "report").Figure(figsize=(9, 2.6 * len(columns)), layout="constrained")
    steps = [step for _, step in parity.steps]
    counts_on = steps == sorted(set(steps))
    x = np.array(steps) if counts_on else np.arange(len(steps))
    for axes, column in zip(figure.subplots(len(columns), sharex=True, squeeze=False)[:, 0], columns, strict=True):
        shown = parity.is_logged[:, column]
        lowest, highest, alone, mean = (
            table[shown, column] for table in (parity.lowest, parity.highest, parity.standalone, parity.mean)
        )
        axes.fill_between(x[shown], lowest, highest, alpha=0.2, color="C1", linewidth=0, label="range of the trainers")
        axes.plot(x[shown], alone, color="C0", label="standalone")
        axes.plot(x[shown], mean, "--", color="C1", label="mean of the trainers")
        axes.set_ylabel(parity.metrics[column], parse_math=False)
    axes.set_xlabel("step" if counts_on else "logged step, over all epochs")
    figure.axes[0].legend(loc="upper right")
    with atomic_write(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower())
