"""The token endpoint, and what its grant types share.

To add a grant type, subclass `OAuthGrant` and list it in app/authorization_server.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from a2a_gateway._lib import clock
from a2a_gateway.config.limits import Limits
from a2a_gateway.gate.authentication import Authenticator
from a2a_gateway.identity.principal import CallerIdentity, Principal
from a2a_gateway.identity.tokens import AccessTokenCodec
from a2a_gateway.oauth.client_auth_methods import invalid_client
from a2a_gateway.oauth.client_authentication import ClientRequest
from a2a_gateway.oauth.forms import Json, OAuthError, refused_as, required
from a2a_gateway.state.deny_list import DenyList


@dataclass(frozen=True)
class TokenIssuer:
    """The token issuer issues and revokes access tokens for the grants."""

    _codec: AccessTokenCodec
    _authenticator: Authenticator
    _deny_list: DenyList
    _limits: Limits

    async def resolve(self, request: ClientRequest, identity: CallerIdentity, until: int | None = None) -> Principal:
        """Return the principal for a new token. Raises Refusal if it is locked, after naming it in the record."""
        principal = await self._authenticator.resolve(identity, request.revision, until)
        request.record.name_principal(principal)
        self._deny_list.require_active(principal)
        return principal

    def issue(self, request: ClientRequest, principal: Principal, audience: str) -> Json:
        """Sign an access token, note it in the request's record, and return the token response."""
        if not principal.scopes:
            raise OAuthError("invalid_scope", "None of the scopes is still held.")
        text, token = self._codec.issue(principal, audience, request.binding, request.now)
        self._authenticator.expect(text, request.revision)
        scope, record = " ".join(token.identity.scopes), request.record
        record.tokens = list(token.identity.lineage)
        record.details = {"grant_type": request.form["grant_type"], "scope": scope, "audience": audience}
        lifetime = int(token.expires_at - token.issued_at)
        return {"access_token": text, "token_type": token.binding.token_type, "expires_in": lifetime, "scope": scope}

    def revoke(self, request: ClientRequest, lineage: tuple[str, ...], expires_at: float = 0) -> None:
        """Revoke the last id of `lineage`, until no call or stream can still be using a token that came from it."""
        request.record.name_principal(request.caller)
        request.record.tokens = list(lineage)
        expires_at -= min(0, clock.ahead())  # An external token outlasts a clock step forward that is accepted later.
        last_use = max(expires_at, request.now + self._limits.access_token_seconds) + self._limits.request_seconds
        self._deny_list.revoke(lineage[-1], last_use + self._limits.stream_seconds, request.changes)


@dataclass(frozen=True)
class OAuthGrant(ABC):
    """The base class of a grant type at the token endpoint."""

    TYPE: ClassVar[str]
    ALLOWS_PUBLIC_CLIENTS: ClassVar[bool] = False

    _tokens: TokenIssuer

    @abstractmethod
    async def redeem(self, request: ClientRequest) -> Json:
        """Check the grant that the request presents, and return the token response. Raises OAuthError or Refusal."""


class TokenEndpoint:
    """The token endpoint passes an authenticated client's request to the grant that its `grant_type` names."""

    def __init__(self, grants: Iterable[OAuthGrant], deny_list: DenyList) -> None:
        self.grants, self._deny_list = {grant.TYPE: grant for grant in grants}, deny_list

    async def issue(self, request: ClientRequest) -> Json:
        grant = self.grants.get(required(request.form, "grant_type"))
        if grant is None:
            raise OAuthError("unsupported_grant_type", f"The grant types are {', '.join(self.grants)}.")
        if request.client.entry.public and not grant.ALLOWS_PUBLIC_CLIENTS:
            raise invalid_client(None)
        with refused_as("unauthorized_client"):
            self._deny_list.require_active(request.caller)
        return await grant.redeem(request)
