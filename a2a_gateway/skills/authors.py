"""Authorship records who wrote a memory entry or a work event. The gateway sets it, and no caller can."""

from collections.abc import Collection, Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import timestamp
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import taints
from a2a_gateway.guard.origin_label import OriginLabel
from a2a_gateway.identity.principal import Principal
from a2a_gateway.skills.skill import SkillContext


class Authorship(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The author, time and trust label of a memory entry, a document or a work event."""

    author: str
    recorded_at: str
    trust: Literal["untrusted", "authenticated", "verified"]
    author_uid: str = ""
    decision_id: str = ""
    signer: str | None = None
    findings: tuple[Finding, ...] = ()
    imported_by: Annotated[str, Meta(description="The importing admin, who supplied the other fields.")] = ""

    @property
    def is_untrusted(self) -> bool:
        return self.trust == "untrusted"

    def distrusted(self) -> "Authorship":
        return msgspec.structs.replace(self, trust="untrusted")

    def abridged(self) -> "Authorship":
        """Return a copy without the ids, to save tokens in what a model reads."""
        return msgspec.structs.replace(self, author_uid="", decision_id="")

    def origin(self) -> OriginLabel:
        return OriginLabel(self.author, self.signer, self.trust, self.findings, self.decision_id or None)


def authorship(principal: Principal, decision_id: str) -> Authorship:
    is_tainted = bool(principal.request_context.tainted_by)
    return Authorship(
        author=str(principal.entity),
        author_uid=principal.uid,
        recorded_at=timestamp(clock.now()),
        trust="untrusted" if is_tainted else "verified" if principal.card_signer else "authenticated",
        decision_id=decision_id,
        signer=principal.card_signer,
    )


def authorship_of(call: SkillContext, *, untrusted: bool = False) -> Authorship:
    """Return the authorship for what this call writes, with the guard's findings on its input."""
    findings = call.origin.findings
    untrusted = untrusted or taints(findings, call.checks)
    return with_findings(authorship(call.principal, call.decision_id), findings, untrusted=untrusted)


def with_findings(provenance: Authorship, findings: Sequence[Finding], *, untrusted: bool) -> Authorship:
    # A finding's `where` contains the writer's text, which must not survive a purge.
    kept = dict.fromkeys(msgspec.structs.replace(each, where="") for each in (*provenance.findings, *findings))
    return msgspec.structs.replace(provenance.distrusted() if untrusted else provenance, findings=tuple(kept))


def parties_of(principal: Principal) -> tuple[str, ...]:
    """Return the uids of everyone involved in a call: its subject, its actors, and the app that a user acts through."""
    app = principal.identity.client
    return (*(uid for uid, _ in principal.members), *([app.uid] if app else []))


def require_someone_else(principal: Principal, earlier: Collection[str], message: str) -> None:
    """Refuse a caller that shares a party with `earlier`.

    Two users of one app count as one, since the app holds both their tokens.
    """
    if set(earlier).intersection(parties_of(principal)):
        raise Refusal(Reason.OWN_WORK, message)


def require_trusted(provenance: Authorship, what: str) -> None:
    if provenance.is_untrusted:
        why = "It is marked as untrusted, cites untrusted content, or comes from a caller that lately received some."
        raise Refusal(Reason.UNTRUSTED_CONTENT, f"Untrusted content cannot {what}. {why}")
