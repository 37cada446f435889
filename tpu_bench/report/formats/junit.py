"""JUnit XML: a test for each row, gate, comparison and failed step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from tpu_bench.report.findings import Findings
from tpu_bench.report.tables import overview_cells
from tpu_bench.report.terminal import printable
from tpu_bench.report.verdicts import CHANGE_COLUMNS, change_cells, flips, tally
from tpu_bench.results.comparison import INCONCLUSIVE, NEW, NOT_COMPARABLE
from tpu_bench.results.gates import MISSED, PASSED
from tpu_bench.results.record import OK


class _Test(NamedTuple):
    name: str
    outcome: str  # "", "failure", "error" or "skipped"
    message: str
    lines: Iterable[str] = ()


def render(findings: Findings) -> bytes:
    suites = {
        # A row that failed is skipped here, so that its step is the one failure that counts.
        "results": [
            _Test(
                f"{row.label} {row.main_metric}",
                "" if row.status == OK else "skipped",
                " ".join(filter(None, overview_cells(row)[4:])),
            )
            for row in findings.side.records
        ],
        "gates": [
            _Test(
                f"{gate.row} {gate.metric}",
                {PASSED: "", MISSED: "failure"}.get(gate.outcome, "skipped"),
                gate.text,
                [gate.where],
            )
            for gate in findings.gates
        ],
        "comparison": list(_comparisons(findings)),
        "steps": [_Test(step, "error", reason, log) for step, reason, log in findings.failures]
        + [_Test(run.id, "error", "the run was interrupted") for run in findings.side.runs if run.interrupted],
    }
    root = ElementTree.Element(
        "testsuites", {"name": "tpu-bench", **_counts([test for tests in suites.values() for test in tests])}
    )
    for name, tests in suites.items():
        if tests:
            skipped = str(sum(test.outcome == "skipped" for test in tests))
            _fill(
                ElementTree.SubElement(root, "testsuite", {"name": name, "skipped": skipped, **_counts(tests)}), tests
            )
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _comparisons(findings: Findings) -> Iterator[_Test]:
    if not (comparison := findings.comparison):
        return
    for change in comparison.changes:
        outcome = (
            "failure"
            if comparison.fails(change)
            else "skipped"
            if change.verdict in (INCONCLUSIVE, NOT_COMPARABLE, NEW)
            else ""
        )
        facts = zip(CHANGE_COLUMNS[3:], change_cells(change)[3:], strict=True)
        message = "; ".join([change.verdict, *(f"{title}: {text}" for title, text in facts if text)])
        yield _Test(f"{change.row} {change.metric}".strip(), outcome, message, flips(change, most=100))
    if comparison.exit_code == 2:
        yield _Test(comparison.old, "error", tally(comparison))


def _counts(tests: list[_Test]) -> dict[str, str]:
    outcomes = [test.outcome for test in tests]
    return {
        "tests": str(len(tests)),
        "failures": str(outcomes.count("failure")),
        "errors": str(outcomes.count("error")),
    }


def _fill(suite: ElementTree.Element, tests: list[_Test]) -> None:
    seen: dict[str, int] = {}
    for test in tests:
        seen[test.name] = number = seen.get(test.name, 0) + 1  # servers merge tests of one name
        name = printable(test.name) + (f" #{number}" if number > 1 else "")
        case = ElementTree.SubElement(suite, "testcase", classname=f"tpu-bench.{suite.get('name')}", name=name)
        detail = ElementTree.SubElement(
            case, test.outcome or "system-out", {"message": printable(test.message)} if test.outcome else {}
        )
        detail.text = "\n".join(map(printable, [test.message, *test.lines]))
