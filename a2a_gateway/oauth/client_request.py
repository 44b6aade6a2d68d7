"""What the authorization server works with, and one request to it by a client."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from a2a_gateway._lib import clock
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.records import Record
from a2a_gateway.config.settings import Settings
from a2a_gateway.errors import Refusal
from a2a_gateway.gate.authentication import Authenticator
from a2a_gateway.gate.call_limits import CallLimiter, RateBucket
from a2a_gateway.gate.write_limits import WriteLimiter
from a2a_gateway.identity.clients import RegisteredClient
from a2a_gateway.identity.principal import AuthenticatedParty, CallerIdentity, Principal
from a2a_gateway.identity.tickets import TicketCodec
from a2a_gateway.identity.tokens import AccessTokenCodec, TokenBinding
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.oauth.forms import Form, OAuthError
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.state.dpop import DpopVerifier
from a2a_gateway.state.replay_cache import ReplayCache
from a2a_gateway.state.sessions import SessionStore
from a2a_gateway.store.store import Store
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.upstream.identity_providers import IdentityProviders


@dataclass(frozen=True)
class Authority:
    settings: Settings
    issuer: str
    active_policy: ActivePolicy
    authenticator: Authenticator
    tokens: AccessTokenCodec
    deny_list: DenyList
    dpop: DpopVerifier
    upstream_tokens: UpstreamTokenMinter
    providers: IdentityProviders
    tickets: TicketCodec
    sessions: SessionStore
    replay_cache: ReplayCache
    call_limiter: CallLimiter
    audit: AuditLog
    store: Store
    write_limiter: WriteLimiter

    async def standing(
        self, identity: CallerIdentity, revision: Revision, record: Record, expires_at: int | None
    ) -> Principal:
        """Raises Refusal. The record names one who is locked out, too."""
        principal = await self.authenticator.resolve(identity, revision, expires_at)
        record.name_principal(principal)
        self.deny_list.require_active(principal)
        return principal


@dataclass(frozen=True)
class ClientRequest:
    authority: Authority
    revision: Revision
    now: float
    form: Form
    client: RegisteredClient
    login: AuthenticatedParty
    caller: Principal
    """The client by itself."""
    binding: TokenBinding
    """What it has shown that it holds."""
    record: Record
    changes: Transaction
    """Committed with the record, also if the request is refused."""
    revoked: list[str] = field(default_factory=list)
    """The ids that this request has revoked."""

    async def admit(self, grant: str) -> None:
        """Anyone can use a public client's name. It counts as that client once it shows something that was issued."""
        if self.client.entry.public:
            self.record.name_principal(self.caller)
            await self.authority.call_limiter.spend_call(self.caller, RateBucket(f"tokens/{grant}"))

    async def standing(self, identity: CallerIdentity, expires_at: int | None = None) -> Principal:
        return await self.authority.standing(identity, self.revision, self.record, expires_at)

    def revoke(self, token_id: str, expires_at: float = 0) -> None:
        limits = self.authority.settings.limits
        expires_at -= min(0, clock.ahead())  # An outside token outlasts a step forward that is accepted later.
        last_use = max(expires_at, self.now + limits.access_token_seconds) + limits.request_seconds
        self.revoked.append(token_id)
        self.authority.deny_list.revoke(token_id, last_use + limits.stream_seconds, self.changes)


@contextmanager
def refused_as(error: str) -> Iterator[None]:
    """The gate's refusals in OAuth's terms. One that will pass is left as it is."""
    try:
        yield
    except Refusal as refusal:
        if refusal.reason.http_status in (429, 503):
            raise
        raise OAuthError(error, refusal.message, cause=refusal.cause) from None
