"""Content inspection runs the guard on a request or a response. A blocking finding becomes a refusal."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from a2a_gateway._lib.offload import LARGE_BYTES, parse_off_loop
from a2a_gateway.config.guard import Checks
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.guard import redaction_markers
from a2a_gateway.guard.findings import Blocked, Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.origin_label import OriginLabel, TrustLevel
from a2a_gateway.identity.principal import Principal
from a2a_gateway.upstream.errors import invalid_reply

T = TypeVar("T")

_SAFE_STEP = re.compile(r"[0-9]{0,6}|parts|data|metadata|artifacts?|history|status|message|content|structuredContent")


async def run_guard(content: object, what: str, work: Callable[[], T], table: str | None = None) -> T:
    """Run the guard's `work` on `content`, off the event loop if the content is large. Raises Refusal.

    `table` is the table of trust.toml in which an admin can allow what a request is refused for.
    """
    try:
        encoded = msgspec.json.encode(content)
        return work() if len(encoded) < LARGE_BYTES else await parse_off_loop(encoded, lambda _: work())
    except Blocked as blocked:
        raise blocked_refusal(blocked, what, table) from None


def blocked_refusal(blocked: Blocked, what: str, table: str | None = None) -> Refusal:
    finding = blocked.finding
    if finding.check == "role":
        return invalid_reply(f"it speaks in the user's role, at {finding.where}")
    if what == "reply":  # The error has no label and does not taint, so it must not quote the source.
        where = "/".join(step if _SAFE_STEP.fullmatch(step) else "*" for step in finding.where.split("/"))
        blocked = Blocked(finding := msgspec.structs.replace(finding, where=where))
    metadata = {"check": finding.check, "kind": finding.kind, "where": finding.where}
    message = f"The {what} was blocked: {blocked}.{_remedy(finding, table)}"
    return Refusal(Reason.CONTENT_BLOCKED, message, cause=f"{what}: {finding}", metadata=metadata)


def _remedy(finding: Finding, table: str | None) -> str:
    """Return the sentences that tell a sender how to get past the finding."""
    if finding.kind == redaction_markers.RETURNED:
        return (
            " The gateway put that marker in place of something that it kept from you, and this would write it over"
            " the real value. Send only the lines that you are changing, or have an admin let that source's text pass."
        )
    if table is None:
        return ""
    if finding.kind == "too_many_findings":
        return " Send it in smaller pieces."
    narrower = {"foreign_host": "its host in hosts", "other_scheme": "its scheme in schemes"}.get(finding.kind)
    if finding.check == "secrets":
        narrower = f'allowed_secrets = ["{finding.kind}"]'
    settings = f'{finding.check} = "flag"' if narrower is None else f'{narrower}, or else {finding.check} = "flag",'
    return f" Nothing was sent on. An admin can allow it with {settings} under [{table}] in policy/trust.toml."


def check_turn(checks: Checks, turn: int) -> list[Finding]:
    """Return the finding for a conversation over its turn limit, if it is. Raises Refusal if the guard blocks it."""
    if checks.turns == "off" or turn <= checks.input_turns:
        return []
    finding = Finding("turns", "over_input_turns", "", "flagged" if checks.turns == "flag" else "blocked")
    if finding.action == "blocked":
        raise blocked_refusal(Blocked(finding), "conversation")
    return [finding]


def origin_of_caller(principal: Principal, findings: Sequence[Finding], decision_id: str) -> OriginLabel:
    """Return the label for a caller's content. A tainted caller's is untrusted, since it may obey injected text."""
    is_tainted = bool(principal.request_context.tainted_by)
    trust: TrustLevel = "untrusted" if is_tainted else "verified" if principal.card_signer else "authenticated"
    return OriginLabel(str(principal.entity), principal.card_signer, trust, tuple(findings), decision_id)


def note_findings(details: dict[str, Any], findings: Sequence[Finding]) -> None:
    """Add findings to an audit record's details, without their locations, which contain the sender's JSON keys."""
    if findings:
        details["findings"] = sorted({*details.get("findings", ()), *map(str, findings)})


def inspect_refusal(refusal: Refusal, inspection: ContentInspection) -> Refusal:
    """Run the guard on a refusal that quotes an upstream. Returns it cleaned, or a new refusal if it is blocked."""
    try:
        refusal.message, refusal.violations = inspection.clean_json([refusal.message, refusal.violations], "/error")
    except Blocked as blocked:
        return blocked_refusal(blocked, "reply")
    return refusal
