"""Who wrote something into memory or a work item. Only the gateway says so."""

from collections.abc import Collection, Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import timestamp
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import taints
from a2a_gateway.guard.origin import OriginLabel
from a2a_gateway.identity.principal import Principal
from a2a_gateway.skills.skill import SkillContext


class Authorship(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    author: str
    recorded_at: str
    trust: Literal["untrusted", "authenticated", "verified"]
    author_uid: str = ""
    decision_id: str = ""
    signer: str | None = None
    findings: tuple[Finding, ...] = ()
    imported_by: Annotated[str, Meta(description="The admin on whose word alone the other fields rest.")] = ""

    @property
    def is_untrusted(self) -> bool:
        return self.trust == "untrusted"

    def distrusted(self) -> "Authorship":
        return msgspec.structs.replace(self, trust="untrusted")

    def in_short(self) -> "Authorship":
        """For a reading in which every token counts."""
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
    findings = call.origin.findings
    return with_findings(
        authorship(call.principal, call.decision_id), findings, untrusted=untrusted or taints(findings, call.checks)
    )


def with_findings(provenance: Authorship, findings: Sequence[Finding], *, untrusted: bool) -> Authorship:
    # A place is made of the writer's words, which a purge must leave nowhere.
    kept = dict.fromkeys(msgspec.structs.replace(each, where="") for each in (*provenance.findings, *findings))
    return msgspec.structs.replace(provenance.distrusted() if untrusted else provenance, findings=tuple(kept))


def parties_of(principal: Principal) -> tuple[str, ...]:
    """Everyone who has a hand in a call: its subject, its actors, and the app that a person lets act."""
    app = principal.identity.client
    return (*(uid for uid, _ in principal.members), *([app.uid] if app else []))


def require_someone_else(principal: Principal, earlier: Collection[str], message: str) -> None:
    """Two people who go through one app do not count as two, since that program holds both their tokens."""
    if set(earlier).intersection(parties_of(principal)):
        raise Refusal(Reason.OWN_WORK, message)


def require_trusted(provenance: Authorship, what: str) -> None:
    if provenance.is_untrusted:
        why = "It is marked so, rests on what is, or comes from a caller that was lately handed such content."
        raise Refusal(Reason.UNTRUSTED_CONTENT, f"Untrusted content cannot {what}. {why}")
