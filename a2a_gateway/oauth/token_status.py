"""Revocation (RFC 7009) and introspection (RFC 7662)."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from a2a_gateway import clock
from a2a_gateway.errors import Refusal
from a2a_gateway.identity.principal import Identity, Party
from a2a_gateway.identity.tokens import UNBOUND, Token, naming_claims
from a2a_gateway.oauth import consents
from a2a_gateway.oauth.authority import Asking, refused_as
from a2a_gateway.oauth.client_login import login_failed
from a2a_gateway.oauth.delegation import received_token
from a2a_gateway.oauth.forms import OAuthError, required
from a2a_gateway.policy.vocabulary import GATEWAY, INTROSPECT_TOKEN, Demand


@dataclass(frozen=True)
class _Found:
    token: Token
    kind: Literal["access", "refresh", "received"]
    is_own: bool
    is_spent: bool = False


async def revoke(asking: Asking) -> dict[str, Any]:
    """A locked client may still do this, and so may one whose token has expired but has a stream open."""
    if found := await _find(asking):
        if not found.is_own:
            raise OAuthError("unauthorized_client", "The token was not issued to this client.")
        # Each token is revoked once, so no rate is needed, and one that is dead cannot fill the disk.
        if not await asking.authority.callers.bans.was_ever_revoked(found.token.identity.lineage):
            asking.record.name_principal(asking.caller)
            asking.record.tokens = list(found.token.identity.lineage)
            asking.revoke(found.token.id, found.token.expires_at)
    return {}


async def introspect(asking: Asking) -> dict[str, Any]:
    callers, revision = asking.authority.callers, asking.revision
    if asking.client.entry.public:
        raise login_failed(None)
    with refused_as("unauthorized_client"):
        callers.bans.require_standing(asking.caller)
    found = await _find(asking)
    if (
        found
        and not found.is_spent
        and (found.is_own or revision.permits(asking.caller, Demand(INTROSPECT_TOKEN, GATEWAY)))
    ):
        token = found.token
        with suppress(OAuthError), refused_as("inactive"):
            token.require_current(asking.now)
            principal = await callers.resolve(token.identity, revision, token.expires_at)
            callers.bans.require_standing(principal)
            revision.require(principal, ())
            await callers.bans.require_never_revoked(token.identity.lineage)
            asking.record.details = {"token": token.id}
            facts = {"iss": asking.authority.issuer, "aud": token.audience, "jti": token.id}
            facts["scope"] = " ".join(sorted(principal.scopes))
            if found.kind != "refresh":
                facts["token_type"] = "DPoP" if token.binding.jkt else "Bearer"
            confirmation = {} if token.binding == UNBOUND else {"cnf": msgspec.to_builtins(token.binding)}
            ahead = clock.ahead()  # The reader goes by the system's clock.
            times = {"iat": int(token.issued_at) - ahead, "exp": token.expires_at - ahead}
            return {"active": True} | naming_claims(principal) | facts | times | confirmation
    return {"active": False}


async def _find(asking: Asking) -> _Found | None:
    """Each kind can be told by its form, so `token_type_hint` is not needed."""
    text, uid = required(asking.form, "token"), asking.login.uid
    if row := await consents.find_grant(asking, text):
        terms = row.read_terms()
        client = Party(uid=terms.client_uid, auth_method="")
        identity = Identity(subject=terms.person, scopes=terms.scopes, client=client, lineage=(row.id,))
        token = Token(identity, terms.audience, row.began_at, consents.expiry_of(asking, row.began_at), terms.binding)
        is_spent = not (consents.is_live(asking, row) and consents.is_newest(row, text))
        return _Found(token, "refresh", terms.client_uid == uid, is_spent)
    with suppress(Refusal):
        return _Found(received_token(asking, text)[0], "received", is_own=True)
    with suppress(OAuthError), refused_as("unknown"):
        token = await asking.authority.callers.read(text)
        identity = token.identity
        holder = identity.actors[-1] if identity.actors else identity.client or identity.subject
        return _Found(token, "access", holder.uid == uid)
    return None
