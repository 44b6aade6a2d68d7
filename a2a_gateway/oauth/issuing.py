"""The last step of every grant."""

from typing import Any

from a2a_gateway.identity.principal import Principal
from a2a_gateway.oauth.authority import Asking
from a2a_gateway.oauth.forms import OAuthError


def issue_access_token(asking: Asking, principal: Principal, audience: str) -> dict[str, Any]:
    if not principal.scopes:
        raise OAuthError("invalid_scope", "None of the scopes is still held.")
    text, token = asking.authority.callers.tokens.issue(principal, audience, asking.binding, asking.now)
    scope, record = " ".join(token.identity.scopes), asking.record
    record.tokens = list(token.identity.lineage)
    record.details = {"grant_type": asking.form["grant_type"], "scope": scope, "audience": audience}
    return {
        "access_token": text,
        "token_type": "DPoP" if asking.binding.jkt else "Bearer",
        "expires_in": int(token.expires_at - token.issued_at),
        "scope": scope,
    }
