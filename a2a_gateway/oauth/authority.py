"""What the authorization server works with, and one request to it by a client."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from a2a_gateway import clock
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.records import Record
from a2a_gateway.config.settings import Settings
from a2a_gateway.errors import Refusal
from a2a_gateway.gate.callers import Callers
from a2a_gateway.gate.in_force import InForce
from a2a_gateway.gate.quotas import Allowance, Quotas
from a2a_gateway.gate.revision import Revision
from a2a_gateway.gate.state import SharedState
from a2a_gateway.gate.storage import Storage
from a2a_gateway.identity.clients import Client
from a2a_gateway.identity.principal import Identity, Party, Principal
from a2a_gateway.identity.tickets import Tickets
from a2a_gateway.identity.tokens import Binding
from a2a_gateway.identity.upstream_tokens import UpstreamTokens
from a2a_gateway.oauth.forms import Form, OAuthError
from a2a_gateway.store.store import Store
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.upstream.providers import Providers


@dataclass(frozen=True)
class Authority:
    settings: Settings
    issuer: str
    in_force: InForce
    callers: Callers
    upstream_tokens: UpstreamTokens
    providers: Providers
    tickets: Tickets
    state: SharedState
    quotas: Quotas
    audit: AuditLog
    store: Store
    storage: Storage

    async def standing(
        self, identity: Identity, revision: Revision, record: Record, expires_at: int | None
    ) -> Principal:
        """Raises Refusal. The record names one who is locked out, too."""
        principal = await self.callers.resolve(identity, revision, expires_at)
        record.name_principal(principal)
        self.callers.bans.require_standing(principal)
        return principal


@dataclass(frozen=True)
class Asking:
    authority: Authority
    revision: Revision
    now: float
    form: Form
    client: Client
    login: Party
    caller: Principal
    """The client by itself."""
    binding: Binding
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
            await self.authority.quotas.spend_call(self.caller, Allowance(f"tokens/{grant}"))

    async def standing(self, identity: Identity, expires_at: int | None = None) -> Principal:
        return await self.authority.standing(identity, self.revision, self.record, expires_at)

    def revoke(self, token_id: str, expires_at: float = 0) -> None:
        limits = self.authority.settings.limits
        expires_at -= min(0, clock.ahead())  # An outside token outlasts a step forward that is accepted later.
        last_use = max(expires_at, self.now + limits.access_token_seconds) + limits.request_seconds
        self.revoked.append(token_id)
        self.authority.callers.bans.revoke(token_id, last_use + limits.stream_seconds, self.changes)


@contextmanager
def refused_as(error: str) -> Iterator[None]:
    """The gate's refusals in OAuth's terms. One that will pass is left as it is."""
    try:
        yield
    except Refusal as refusal:
        if refusal.reason.http_status in (429, 503):
            raise
        raise OAuthError(error, refusal.message, cause=refusal.cause) from None
