"""What a login established, and who that is today."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from a2a_gateway.config.trust_callers import CallerLimits
from a2a_gateway.policy.vocabulary import AuthContext, CedarEntity, RequestContext

BEARER, DPOP, MTLS = "bearer", "dpop", "mtls"


class GroupClaimCoverage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How far an outsider's token told its groups. A claim in neither list was unreadable, cut short or not read."""

    whole: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    mapping: str = ""
    """Set if the groups are known to be whole only among those that were mapped then: a digest of those."""


class AuthenticatedParty(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One who logged in. It is kept in tokens, grants and push configs, so a field may be added but not changed."""

    uid: str
    """That of its entry in trust.toml: a client's, a user's or an issuer's."""
    auth_method: str
    proof: str = BEARER
    credential: str = ""
    """Of a client, which of its credentials it used. Of an outsider, how its issuer named callers then."""
    keys: tuple[str, ...] = ()
    """The ids of the keys and certificates that it was taken on."""
    outsider: str = ""
    """Its name at an outside issuer. The next two are in that issuer's terms, and are mapped at each use."""
    groups: tuple[str, ...] = ()
    project: str = ""
    group_claims: GroupClaimCoverage | None = None
    scopes: tuple[str, ...] | None = None
    """The gateway's scopes that its provider granted at a sign-in. None if the provider did not speak of any."""
    expires_at: int | None = None
    """That of the outside token that it brought."""
    agent: str = ""
    """Of an actor, the uid of the agent that it was called as."""
    toward: str = ""
    """Of an actor, the name of the agent that it asked to call."""


class CallerIdentity(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    subject: AuthenticatedParty
    scopes: tuple[str, ...]
    client: AuthenticatedParty | None = None
    """The client that a person gave consent to."""
    actors: tuple[AuthenticatedParty, ...] = ()
    """The one that holds the token is last."""
    lineage: tuple[str, ...] = ()
    """The ids of the grant and tokens that this comes from, its own token's last. Revoking any of them ends it."""


@dataclass(frozen=True)
class DelegatedActor:
    entity: CedarEntity
    auth_context: AuthContext
    toward: str


@dataclass(frozen=True, kw_only=True)
class Principal:
    """A caller as the gateway knows it. Nothing here comes from the request's content or its address."""

    entity: CedarEntity
    identity: CallerIdentity
    auth_context: AuthContext
    scopes: frozenset[str]
    project: str = ""
    uid: str = ""
    """What stored state belongs to: the subject, or its pair with the last actor. Unlike a name, it is never reused."""
    subject_uid: str = ""
    consented_client: str | None = None
    actors: tuple[DelegatedActor, ...] = ()
    allowances: CallerLimits = field(default_factory=CallerLimits)
    quota: int | None = None
    """The subject's own, whichever app or agent it calls through. So is `write_rate`."""
    write_rate: int | None = None
    lock_names: frozenset[str] = frozenset()
    members: tuple[tuple[str, str], ...] = ()
    """The uid and name of the subject and of each actor."""
    issuer_groups: Sequence[str] = ()
    """Of an outsider, those that are mapped."""
    unknown_groups: frozenset[str] = frozenset()
    """Of an outsider whose provider sent no whole list, the Cedar groups that it may also be in."""
    card_signer: str | None = None
    request_context: RequestContext = field(default_factory=RequestContext)
    card_problem: str | None = None
    """Set while a client in it is bound to a card that does not verify."""
    expires_at: int | None = None
    """Its token's expiry. None where it has no token, as for a push event."""
    legacy_rest: str | None = None
    """That of the client that makes the call: the last actor, a person's app, or the subject itself."""

    def given(self, **facts: Any) -> "Principal":
        request_context = msgspec.structs.replace(self.request_context, **facts)
        return self if request_context == self.request_context else replace(self, request_context=request_context)

    @property
    def is_anonymous(self) -> bool:
        return self.entity.type == "Anonymous"


ANONYMOUS = Principal(
    entity=CedarEntity("Anonymous", "anonymous"),
    identity=CallerIdentity(subject=AuthenticatedParty(uid="", auth_method="none"), scopes=("read",)),
    auth_context=AuthContext("none"),
    scopes=frozenset({"read"}),
)
