"""JUnit XML: a test for each judgement. It has a failure or an error just when the exit code is not 0."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple
from xml.etree import ElementTree

from tpu_bench.report.findings import Findings, log_of
from tpu_bench.report.tables import overview_cells
from tpu_bench.report.terminal import printable
from tpu_bench.report.verdicts import CHANGE_COLUMNS, change_cells, flips
from tpu_bench.results.outcomes import Change, GateResult
from tpu_bench.verdict.judgements import CASE, CHANGE, COMPARISON, GATE, PASSED, ROW, UNDECIDED, Judgement

_SUITES = {ROW: "results", GATE: "gates", CHANGE: "comparison", COMPARISON: "comparison"}


class _Test(NamedTuple):
    name: str
    outcome: str  # "", "failure", "error" or "skipped"
    message: str
    lines: Iterable[str] = ()


def render(findings: Findings) -> bytes:
    suites: dict[str, list[_Test]] = {name: [] for name in (*_SUITES.values(), "steps", "other runs", "verdict")}
    for each in findings.judged.judgements:
        suite = "other runs" if each.other_run else _SUITES.get(each.kind, "steps")
        # A case that passed, or whose step failed, is told by its rows and by that step.
        if suite in _SUITES.values() or each.noun or (each.kind != CASE and not each.other_run):
            suites[suite].append(_test(each))
    if findings.verdict == UNDECIDED:
        suites["verdict"].append(_Test(UNDECIDED, "skipped", findings.summary))
    everything = [test for tests in suites.values() for test in tests]
    root = ElementTree.Element("testsuites", {"name": "tpu-bench", **_counts(everything)})
    for name, tests in suites.items():
        if tests:
            skipped = str(sum(test.outcome == "skipped" for test in tests))
            element = ElementTree.SubElement(root, "testsuite", {"name": name, "skipped": skipped, **_counts(tests)})
            properties = ElementTree.SubElement(element, "properties")
            ElementTree.SubElement(properties, "property", name="verdict", value=findings.verdict)
            _fill(element, tests)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _test(judgement: Judgement) -> _Test:
    """A row that failed is skipped here, so that its step is the one failure that counts."""
    counts = judgement.exit_code and (judgement.noun or judgement.kind != ROW)
    problem = "failure" if judgement.kind in (GATE, CHANGE) else "error"
    outcome = problem if counts else "" if judgement.outcome == PASSED else "skipped"
    cause = [f"cause: {judgement.cause}"] * bool(judgement.cause)
    if isinstance(change := judgement.detail, Change):
        facts = zip(CHANGE_COLUMNS[3:], change_cells(change)[3:], strict=True)
        message = "; ".join([change.verdict, *(f"{title}: {text}" for title, text in facts if text), *cause])
        return _Test(judgement.subject, outcome, message, flips(change, most=100))
    if isinstance(judgement.detail, GateResult):
        return _Test(judgement.subject, outcome, "; ".join([judgement.reason, *cause]), [judgement.detail.where])
    if row := judgement.row:
        message = judgement.reason or " ".join(filter(None, overview_cells(row)[4:]))
        return _Test(f"{row.label} {row.main_metric}", outcome, message)
    return _Test(judgement.subject, outcome, judgement.reason, log_of(judgement))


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
