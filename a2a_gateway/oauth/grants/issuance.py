"""The last step of every grant."""

from typing import Any

from a2a_gateway.identity.principal import Principal
from a2a_gateway.oauth.client_request import ClientRequest
from a2a_gateway.oauth.forms import OAuthError


def issue_access_token(request: ClientRequest, principal: Principal, audience: str) -> dict[str, Any]:
    if not principal.scopes:
        raise OAuthError("invalid_scope", "None of the scopes is still held.")
    text, token = request.authority.tokens.issue(principal, audience, request.binding, request.now)
    scope, record = " ".join(token.identity.scopes), request.record
    record.tokens = list(token.identity.lineage)
    record.details = {"grant_type": request.form["grant_type"], "scope": scope, "audience": audience}
    return {
        "access_token": text,
        "token_type": "DPoP" if request.binding.jkt else "Bearer",
        "expires_in": int(token.expires_at - token.issued_at),
        "scope": scope,
    }
