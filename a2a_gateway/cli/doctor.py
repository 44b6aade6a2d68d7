"""`doctor`: runs the checks in doctor/, and prints their findings."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

import typer

from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of
from a2a_gateway.doctor.checks import run_checks
from a2a_gateway.doctor.context import DoctorContext
from a2a_gateway.doctor.findings import DoctorFinding


def command(context: typer.Context, json: Json = False) -> None:
    """It changes nothing, and works whether the gateway is running or stopped. It exits 1 if there is a problem."""
    home = DoctorContext(home_of(context))
    found = run_checks(home)
    counts: Counter[str] = Counter(finding.state for _, finding in found)
    if json:
        findings = [{"topic": topic} | asdict(finding) for topic, finding in found]
        output.show_json({"ok": not counts["problem"], "running": home.is_running, "findings": findings})
    else:
        output.show_table(None, [row for topic, finding in found for row in _rows(topic, finding)])
    output.say("Problems: {problem}, warnings: {warning}, skipped: {skipped}, ok: {ok}.".format_map(counts))
    if counts["problem"]:
        raise typer.Exit(1)


def _rows(topic: str, finding: DoctorFinding) -> Iterator[tuple[str, str, str]]:
    state = finding.state.upper() if finding.fix else finding.state
    yield state, topic, f"{finding.subject}: {finding.found}"
    if finding.fix:
        yield "", "", f"  fix: {finding.fix}"
    if finding.command:
        yield "", "", f"  run: {finding.command}"
