"""The token endpoint, and the grant by which a client gets a token for itself."""

from typing import Any

import msgspec

from a2a_gateway.identity.clients import TOKEN_EXCHANGE
from a2a_gateway.oauth.authority import Asking, refused_as
from a2a_gateway.oauth.client_login import login_failed
from a2a_gateway.oauth.consents import redeem_code, refresh
from a2a_gateway.oauth.delegation import exchange
from a2a_gateway.oauth.endpoint import Handler
from a2a_gateway.oauth.forms import OAuthError, asked_audience, asked_scopes, required
from a2a_gateway.oauth.issuing import issue_access_token


async def issue_token(asking: Asking) -> dict[str, Any]:
    grant = _GRANTS.get(required(asking.form, "grant_type"))
    if grant is None:
        raise OAuthError("unsupported_grant_type", f"The grant types are {', '.join(_GRANTS)}.")
    if asking.client.entry.public and grant not in (redeem_code, refresh):
        raise login_failed(None)
    with refused_as("unauthorized_client"):
        asking.authority.callers.bans.require_standing(asking.caller)
    return await grant(asking)


async def _for_itself(asking: Asking) -> dict[str, Any]:
    identity = msgspec.structs.replace(asking.caller.identity, scopes=asked_scopes(asking.form, asking.caller.scopes))
    audience = asked_audience(asking.form, asking.authority.issuer, asking.revision)
    with refused_as("unauthorized_client"):
        return issue_access_token(asking, await asking.standing(identity), audience)


_GRANTS: dict[str, Handler] = {
    "client_credentials": _for_itself,
    "authorization_code": redeem_code,
    "refresh_token": refresh,
    TOKEN_EXCHANGE: exchange,
}
