"""`modelyard doctor`."""

from dataclasses import asdict

import typer
from rich.table import Table
from rich.text import Text

from modelyard.cli.connection import AirflowUrl, connect
from modelyard.cli.output import Json, console, print_json
from modelyard.doctor.checkup import examine
from modelyard.findings import Finding, Status

_STYLES = {Status.OK: "green", Status.WARNING: "yellow", Status.FAILED: "bold red", Status.SKIPPED: "dim"}


def doctor(url: AirflowUrl = None, as_json: Json = False) -> None:
    """Check the settings, database, storage, Hub, cluster and pools, and say how to fix each."""
    findings = []
    for finding in examine(lambda: connect(url)):
        findings.append(finding)
        if not as_json:
            console.print(_row(finding))  # At once, since the next check may wait for a dead server.
    healthy = all(finding.status != Status.FAILED for finding in findings)
    if as_json:
        print_json({"healthy": healthy, "checks": [asdict(finding) for finding in findings]})
    if not healthy:
        raise typer.Exit(1)


def _row(finding: Finding) -> Table:
    row = Table.grid(padding=(0, 1))
    for width in (7, 13, None):
        row.add_column(width=width, overflow="fold")
    row.add_row(Text(finding.status, _STYLES[finding.status]), Text(finding.name), Text(finding.detail))
    if finding.remedy:
        row.add_row("", "", Text(finding.remedy, "dim" if finding.status == Status.SKIPPED else "cyan"))
    return row
