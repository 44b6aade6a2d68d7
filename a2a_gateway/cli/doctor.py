"""`doctor`: each topic is a module here, whose checks yield findings and change nothing."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict

import typer

from a2a_gateway.cli._shared import output
from a2a_gateway.cli._shared.options import Json, home_of
from a2a_gateway.doctor import (
    certificates,
    clock,
    disk,
    file_permissions,
    gateway,
    keys,
    policy,
    snapshot,
    trust_entries,
    upstreams,
)
from a2a_gateway.doctor.context import DoctorContext
from a2a_gateway.doctor.findings import DoctorFinding, unfinished

Check = Callable[[DoctorContext], Iterator[DoctorFinding]]

TOPICS: dict[str, tuple[Check, ...]] = {
    "gateway": (gateway.settings, gateway.process),
    "policy": (policy.files, policy.in_force),
    "keys": (
        keys.own,
        keys.audit,
        keys.admin,
        trust_entries.pinned,
        trust_entries.secrets,
        trust_entries.pasted_secrets,
    ),
    "permissions": (file_permissions.private_files, file_permissions.data, file_permissions.declared_state),
    "certificates": (certificates.listener, certificates.of_upstreams),
    "clock": (clock.against_upstreams, clock.against_the_store, clock.against_the_gateway),
    "upstreams": (upstreams.remote, upstreams.programs, upstreams.sandboxes),
    "disk": (disk.store, disk.room, disk.days_left, disk.quotas),
    "snapshot": (snapshot.readable, snapshot.recent, snapshot.set_aside),
}


def command(context: typer.Context, json: Json = False) -> None:
    """It mends nothing itself, and works while the gateway is running or stopped. A problem gives exit 1."""
    patient = DoctorContext(home_of(context))
    # One fault can stop several checks, and is told once.
    found = dict.fromkeys(
        (topic, each) for topic, checks in TOPICS.items() for check in checks for each in _run(check, patient)
    )
    counts = Counter(finding.state for _, finding in found)
    if json:
        findings = [{"topic": topic} | asdict(finding) for topic, finding in found]
        output.show_json({"ok": not counts["problem"], "running": patient.is_running, "findings": findings})
    else:
        output.show_table(None, [row for topic, finding in found for row in _rows(topic, finding)])
    output.say(
        f"Problems: {counts['problem']}, warnings: {counts['warning']}, "
        f"skipped: {counts['skipped']}, ok: {counts['ok']}."
    )
    if counts["problem"]:
        raise typer.Exit(1)


def _run(check: Check, patient: DoctorContext) -> Iterator[DoctorFinding]:
    try:
        yield from check(patient)
    except Exception as error:  # Whatever stops one check must not stop the rest.
        yield unfinished(check.__name__.replace("_", " "), error)


def _rows(topic: str, finding: DoctorFinding) -> Iterator[tuple[str, str, str]]:
    state = finding.state.upper() if finding.fix else finding.state
    yield state, topic, f"{finding.subject}: {finding.found}"
    if finding.fix:
        yield "", "", f"  fix: {finding.fix}"
    if finding.command:
        yield "", "", f"  run: {finding.command}"
