"""Comparisons and gates in words, for the terminal and for every report format."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TextIO

from tpu_bench.errors import counted
from tpu_bench.report.terminal import GREEN, RED, YELLOW, aligned, paint, printable
from tpu_bench.results.comparison import IMPROVEMENT, INCONCLUSIVE, NEW, SAME, VERDICTS, Change, Comparison
from tpu_bench.results.gates import MISSED, Verdict
from tpu_bench.results.metrics import amount_text

CHANGE_COLUMNS = ("verdict", "row", "metric", "old", "new", "change", "95% interval", "decided by", "note")
_MOST_QUIET_ROWS, _MOST_FLIPS = 30, 10


def change_cells(change: Change) -> list[str]:
    old, new = ("" if value is None else amount_text(value, change.unit) for value in (change.old, change.new))
    share = "" if change.change is None else f"{change.change:+.1%}"
    interval = " to ".join(f"{end:+.1%}" for end in change.interval)
    return [change.verdict, change.row, change.metric, old, new, share, interval, change.basis, change.note]


def flips(change: Change, most: int | None = _MOST_FLIPS) -> Iterator[str]:
    for names, how in ((change.lost, "now wrong"), (change.gained, "now right")):
        if names:
            more = f", and {len(names) - most:,} more" if most and len(names) > most else ""
            yield f"{counted(len(names), 'input')} {how}: {', '.join(names[:most])}{more}"


def tally(comparison: Comparison) -> str:
    counts = comparison.counts
    text = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in VERDICTS if counts[verdict])
    return f"nothing to compare ({text or 'no row in common'})" if comparison.exit_code == 2 else text


def comparison_text(comparison: Comparison) -> str:
    thresholds = (
        f"{comparison.rules.threshold * 100:g}%, and {comparison.rules.accuracy_threshold * 100:g}% for accuracy"
    )
    lines = [f"{comparison.new} against {comparison.old}; thresholds: {thresholds}"]
    quiet = [
        change for change in comparison.changes if change.verdict in (SAME, NEW) and not (change.lost or change.gained)
    ]
    hidden = set(map(id, quiet)) if len(quiet) > _MOST_QUIET_ROWS else set()
    if shown := [change for change in comparison.changes if id(change) not in hidden]:
        table = [CHANGE_COLUMNS, *(list(map(printable, change_cells(change))) for change in shown)]
        columns = [column for column in zip(*table, strict=True) if any(column[1:])]
        header, *rows = aligned(list(zip(*columns, strict=True))).split("\n")
        lines.append(header)
        for change, row in zip(shown, rows, strict=True):
            colour = RED if comparison.fails(change) else {IMPROVEMENT: GREEN, INCONCLUSIVE: YELLOW}.get(change.verdict)
            lines += [
                paint(row, colour, sys.stdout) if colour else row,
                *(f"  {printable(text)}" for text in flips(change)),
            ]
    return "\n".join(
        [*lines, *(f"warning: {printable(text)}" for text in comparison.warnings), f"compared: {tally(comparison)}"]
    )


def verdict_line(gate: Verdict, stream: TextIO | None = None) -> str:
    word = paint(gate.outcome.upper(), RED if gate.outcome == MISSED else GREEN, stream or sys.stdout)
    return f"{word} {printable(gate.row)}: {printable(gate.text)}" + (f" [{gate.where}]" if gate.where else "")


def gate_lines(gates: Sequence[Verdict]) -> Iterator[str]:
    if gates:
        yield "gates: " + ", ".join(
            f"{count:,} {outcome}" for outcome, count in Counter(gate.outcome for gate in gates).items()
        )
    for gate in gates:
        if gate.outcome == MISSED:
            yield verdict_line(gate, sys.stderr)
