"""The token endpoint, and the grant by which a client gets a token for itself."""

from typing import Any

import msgspec

from a2a_gateway.identity.clients import TOKEN_EXCHANGE
from a2a_gateway.oauth.client_authentication import invalid_client
from a2a_gateway.oauth.client_endpoint import Handler
from a2a_gateway.oauth.client_request import ClientRequest, refused_as
from a2a_gateway.oauth.forms import OAuthError, requested_audience, requested_scopes, required
from a2a_gateway.oauth.grants.authorization_code import redeem_code, refresh
from a2a_gateway.oauth.grants.issuance import issue_access_token
from a2a_gateway.oauth.grants.token_exchange import exchange


async def issue_token(request: ClientRequest) -> dict[str, Any]:
    grant = _GRANTS.get(required(request.form, "grant_type"))
    if grant is None:
        raise OAuthError("unsupported_grant_type", f"The grant types are {', '.join(_GRANTS)}.")
    if request.client.entry.public and grant not in (redeem_code, refresh):
        raise invalid_client(None)
    with refused_as("unauthorized_client"):
        request.authority.deny_list.require_active(request.caller)
    return await grant(request)


async def _for_itself(request: ClientRequest) -> dict[str, Any]:
    identity = msgspec.structs.replace(
        request.caller.identity, scopes=requested_scopes(request.form, request.caller.scopes)
    )
    audience = requested_audience(request.form, request.authority.issuer, request.revision)
    with refused_as("unauthorized_client"):
        return issue_access_token(request, await request.standing(identity), audience)


_GRANTS: dict[str, Handler] = {
    "client_credentials": _for_itself,
    "authorization_code": redeem_code,
    "refresh_token": refresh,
    TOKEN_EXCHANGE: exchange,
}
