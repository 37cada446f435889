"""Everything, for other programs. The raw samples stay in the runs' folders."""

from __future__ import annotations

import json
from dataclasses import replace

from tpu_bench.report.findings import Findings


def render(findings: Findings) -> bytes:
    data = {
        "verdict": findings.verdict.lower(),
        "summary": findings.summary,
        "runs": [
            {"id": run.id, "stage": run.stage, "started": run.started, "tags": run.tags, **run.about}
            for run in findings.side.runs
        ],
        "comparison": findings.comparison and findings.comparison.to_json(),
        "gates": [gate.to_json() for gate in findings.gates],
        "failures": [failure._asdict() for failure in findings.failures],
        "records": [replace(record, hits={}).to_json() for record in findings.side.records],
    }
    return f"{json.dumps(data, indent=2)}\n".encode()
