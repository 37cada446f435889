"""Names the rows that are no worse than their baseline, but worse than they used to be. That fails nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tpu_bench.results.metrics import LOWER, amount_text, direction
from tpu_bench.results.outcomes import REGRESSION
from tpu_bench.results.owed import Baseline
from tpu_bench.verdict.comparison import Compared, Comparer

_MOST_NAMED = 20


def worse_than_they_were(found: Sequence[Compared], baseline: Baseline, comparer: Comparer) -> Iterator[str]:
    failed = {id(each.row) for each in found if each.change.verdict == REGRESSION}
    rows = {id(x.row): x.row for x in found if x.change.new is not None and id(x.row) not in failed}
    worse = []
    for row in rows.values() if baseline.used_to_be else ():
        (best, run), name = baseline.used_to_be.get(row.series, (0, "")), row.trend_metric
        if best and (now := row.value(name)) is not None:
            metric, share = row.metrics[name], (now - best) / abs(best)
            if (share if direction(row.table, name, metric) == LOWER else -share) > comparer.threshold(row):
                amounts = f"{amount_text(now, metric.unit)}, and was {amount_text(best, metric.unit)} in {run}"
                worse.append(
                    (abs(share), f"{row.label} is worse than it used to be: {name} is {amounts} ({share:+.1%})")
                )
    yield from (text for _, text in sorted(worse, reverse=True)[:_MOST_NAMED])
    if len(worse) > _MOST_NAMED:
        yield f"{len(worse) - _MOST_NAMED:,} more rows are worse than they used to be"
