"""The identity that authentication establishes, and the principal that it resolves to under the active policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import msgspec

from a2a_gateway.config.trust_callers import CallerLimits
from a2a_gateway.policy.vocabulary import AuthContext, CedarEntity, RequestContext

BEARER, DPOP, MTLS = "bearer", "dpop", "mtls"
T = TypeVar("T")


class GroupClaimCoverage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How completely an external user's token listed their groups.

    A claim that is in neither `whole` nor `absent` was unreadable, cut short or not read.
    """

    whole: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    mapping: str = ""
    """A digest of the mapped groups' names, set if the list is known to be complete only for those groups."""


class AuthenticatedParty(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One authenticated subject, client or actor.

    It is stored in tokens, grants and push configs, so a field may be added but not changed.
    """

    uid: str
    """The uid of the client, user or issuer in trust.toml."""
    auth_method: str
    proof: str = BEARER
    credential: str = ""
    """For a client, the id of the credential that it used. For an external user, the issuer's namespace then."""
    keys: tuple[str, ...] = ()
    """The ids of the keys and certificates that its authentication relied on. A lock on any of them stops it."""
    outsider: str = ""
    """An external user's name. That user's `groups` and `project` are the issuer's, and are mapped at each use."""
    groups: tuple[str, ...] = ()
    project: str = ""
    group_claims: GroupClaimCoverage | None = None
    scopes: tuple[str, ...] | None = None
    """The gateway's scopes that the identity provider granted at sign-in, or None if it named none."""
    expires_at: int | None = None
    """The expiry of the external access token that it presented."""
    agent: str = ""
    """For an actor, the uid of the agent that was called."""
    toward: str = ""
    """For an actor, the name of the next agent, which it asked to call."""
    app: str = ""
    """For a self-registered app, its client id. Policy and locks need nothing else, so a call reads no row."""


class CallerIdentity(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Who authenticated, and how, as a token, a grant or a push config stores it. It carries no permissions."""

    subject: AuthenticatedParty
    scopes: tuple[str, ...]
    client: AuthenticatedParty | None = None
    """The client that the user gave consent to."""
    actors: tuple[AuthenticatedParty, ...] = ()
    """The delegation chain. The last actor holds the token."""
    lineage: tuple[str, ...] = ()
    """The ids of the grant and tokens that led here, ending with this token's. Revoking any of them revokes it."""


@dataclass(frozen=True)
class DelegatedActor:
    """An agent's client in a delegation chain, as policy sees it. `toward` names the agent that it calls next."""

    entity: CedarEntity
    auth_context: AuthContext
    toward: str


@dataclass(frozen=True, kw_only=True)
class Principal:
    """A caller as policy sees it. Nothing here comes from the request's content or its address."""

    entity: CedarEntity
    identity: CallerIdentity
    auth_context: AuthContext
    scopes: frozenset[str]
    project: str = ""
    uid: str = ""
    """The owner of stored state: the subject, or the subject paired with the last actor. It is never reused."""
    subject_uid: str = ""
    consented_client: str | None = None
    actors: tuple[DelegatedActor, ...] = ()
    limits: CallerLimits = field(default_factory=CallerLimits)
    """The limits of the party that holds the token."""
    quota: int | None = None
    """`quota` and `write_rate` are the subject's own, whichever app or agent it calls through."""
    write_rate: int | None = None
    lock_names: frozenset[str] = frozenset()
    """Every name under which a lock applies to this caller. Revocations go by `identity.lineage`."""
    members: tuple[tuple[str, str], ...] = ()
    """The uid and name of the subject and of each actor."""
    issuer_groups: Sequence[str] = ()
    """An external user's mapped groups, by the issuer's names for them."""
    unknown_groups: frozenset[str] = frozenset()
    """The Cedar groups that an external user may also be in, if the provider sent an incomplete list."""
    card_signer: str | None = None
    request_context: RequestContext = field(default_factory=RequestContext)
    card_problem: str | None = None
    """Set while one of the identity's clients is bound to a card that does not verify."""
    expires_at: int | None = None
    """The token's expiry, or None if there is no token, as for a push event."""
    legacy_rest: str | None = None
    """The `legacy_rest` setting of the client that makes the call: the last actor, a user's app, or the subject."""
    is_anonymous: bool = False
    is_fixed: bool = False
    """Whether its revision alone decides who it is, so that no card, published key or overlap can change that."""
    _derived: dict[object, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    def derived(self, build: Callable[["Principal"], T]) -> T:
        """Return `build(self)`, which is run once. It must not read the request context, nor its result be changed."""
        try:
            return self._derived[build]  # type: ignore[no-any-return]
        except KeyError:
            value = self._derived[build] = build(self)
            return value

    def given(self, **facts: Any) -> "Principal":
        """Return this principal with the given fields of its request context changed."""
        request_context = msgspec.structs.replace(self.request_context, **facts)
        if request_context == self.request_context:
            return self
        last: Principal | None = self._derived.get(RequestContext)  # A tainted caller's calls all ask for the same.
        if last is None or last.request_context != request_context:
            last = self._derived[RequestContext] = replace(self, request_context=request_context)
            object.__setattr__(last, "_derived", self._derived)
        return last


ANONYMOUS = Principal(
    entity=CedarEntity("Anonymous", "anonymous"),
    identity=CallerIdentity(subject=AuthenticatedParty(uid="", auth_method="none"), scopes=("read",)),
    auth_context=AuthContext("none"),
    scopes=frozenset({"read"}),
    is_anonymous=True,
)
