"""Revocation (RFC 7009) and introspection (RFC 7662)."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.errors import Refusal
from a2a_gateway.identity.principal import AuthenticatedParty, CallerIdentity
from a2a_gateway.identity.tokens import UNBOUND, VerifiedToken, subject_claims_of
from a2a_gateway.oauth.client_authentication import invalid_client
from a2a_gateway.oauth.client_request import ClientRequest, refused_as
from a2a_gateway.oauth.forms import OAuthError, required
from a2a_gateway.oauth.grants import authorization_code
from a2a_gateway.oauth.grants.token_exchange import received_token
from a2a_gateway.policy.vocabulary import GATEWAY, INTROSPECT_TOKEN, AccessRequest


@dataclass(frozen=True)
class _FoundToken:
    token: VerifiedToken
    kind: Literal["access", "refresh", "received"]
    is_own: bool
    is_spent: bool = False


async def revoke(request: ClientRequest) -> dict[str, Any]:
    """A locked client may still do this, and so may one whose token has expired but has a stream open."""
    if found := await _find(request):
        if not found.is_own:
            raise OAuthError("unauthorized_client", "The token was not issued to this client.")
        # Each token is revoked once, so no rate is needed, and one that is dead cannot fill the disk.
        if not await request.authority.deny_list.was_ever_revoked(found.token.identity.lineage):
            request.record.name_principal(request.caller)
            request.record.tokens = list(found.token.identity.lineage)
            request.revoke(found.token.id, found.token.expires_at)
    return {}


async def introspect(request: ClientRequest) -> dict[str, Any]:
    authority, revision = request.authority, request.revision
    if request.client.entry.public:
        raise invalid_client(None)
    with refused_as("unauthorized_client"):
        authority.deny_list.require_active(request.caller)
    found = await _find(request)
    if (
        found
        and not found.is_spent
        and (found.is_own or revision.permits(request.caller, AccessRequest(INTROSPECT_TOKEN, GATEWAY)))
    ):
        token = found.token
        with suppress(OAuthError), refused_as("inactive"):
            token.require_current(request.now)
            principal = await authority.authenticator.resolve(token.identity, revision, token.expires_at)
            authority.deny_list.require_active(principal)
            revision.require(principal, ())
            await authority.deny_list.require_never_revoked(token.identity.lineage)
            request.record.details = {"token": token.id}
            facts = {"iss": request.authority.issuer, "aud": token.audience, "jti": token.id}
            facts["scope"] = " ".join(sorted(principal.scopes))
            if found.kind != "refresh":
                facts["token_type"] = "DPoP" if token.binding.jkt else "Bearer"
            confirmation = {} if token.binding == UNBOUND else {"cnf": msgspec.to_builtins(token.binding)}
            ahead = clock.ahead()  # The reader goes by the system's clock.
            times = {"iat": int(token.issued_at) - ahead, "exp": token.expires_at - ahead}
            return {"active": True} | subject_claims_of(principal) | facts | times | confirmation
    return {"active": False}


async def _find(request: ClientRequest) -> _FoundToken | None:
    """Each kind can be told by its form, so `token_type_hint` is not needed."""
    text, uid = required(request.form, "token"), request.login.uid
    if row := await authorization_code.find_grant(request, text):
        terms = row.read_terms()
        client = AuthenticatedParty(uid=terms.client_uid, auth_method="")
        identity = CallerIdentity(subject=terms.person, scopes=terms.scopes, client=client, lineage=(row.id,))
        token = VerifiedToken(
            identity, terms.audience, row.began_at, authorization_code.expiry_of(request, row.began_at), terms.binding
        )
        is_spent = not (authorization_code.is_live(request, row) and authorization_code.is_newest(row, text))
        return _FoundToken(token, "refresh", terms.client_uid == uid, is_spent)
    with suppress(Refusal):
        return _FoundToken(received_token(request, text)[0], "received", is_own=True)
    with suppress(OAuthError), refused_as("unknown"):
        token = await request.authority.authenticator.read_token(text)
        identity = token.identity
        holder = identity.actors[-1] if identity.actors else identity.client or identity.subject
        return _FoundToken(token, "access", holder.uid == uid)
    return None
