"""A report format, `tpu-bench report --txt`: one line, as for a chat message."""

from tpu_bench.report.findings import Findings


def render(findings: Findings) -> bytes:
    return f"{findings.verdict}: {findings.summary}\n".encode()
