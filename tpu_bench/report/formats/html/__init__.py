"""One HTML file that works offline. Jinja escapes all text, and the charts' data goes in as JSON."""

from __future__ import annotations

from pathlib import Path

from tpu_bench.errors import import_extra
from tpu_bench.report.findings import Findings
from tpu_bench.report.formats.html.charts import chart_data
from tpu_bench.report.tables import OVERVIEW_COLUMNS, overview_cells
from tpu_bench.report.terminal import printable
from tpu_bench.report.verdicts import CHANGE_COLUMNS, change_cells, flips, further_tables


def render(findings: Findings) -> bytes:
    jinja2, plotly = import_extra("jinja2", "report"), import_extra("plotly.offline", "report")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    main_changes = {(change.table, change.row): change for change in reversed(findings.changes)}
    page: str = environment.get_template("page.html").render(
        findings=findings,
        results=[(row, overview_cells(row), main_changes.get((row.table, row.label))) for row in findings.side.records],
        result_columns=OVERVIEW_COLUMNS,
        change_columns=CHANGE_COLUMNS,
        change_cells=change_cells,
        flips=flips,
        further_tables=further_tables(findings.judged),
        charts=chart_data(findings),
        plotly=plotly.get_plotlyjs(),
    )
    return page.encode(errors="replace")
