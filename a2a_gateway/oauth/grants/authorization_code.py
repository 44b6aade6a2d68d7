"""A person's consent to a client: first a code, then a line of refresh tokens of which only the newest works."""

import hashlib
import hmac
import secrets
from typing import Any

import msgspec
from authlib.oauth2.rfc7636.challenge import CODE_VERIFIER_PATTERN, compare_s256_code_challenge

from a2a_gateway.identity.principal import AuthenticatedParty, CallerIdentity
from a2a_gateway.identity.tokens import UNBOUND, TokenBinding
from a2a_gateway.oauth.authorization_request import AuthorizationRequest
from a2a_gateway.oauth.client_request import ClientRequest, refused_as
from a2a_gateway.oauth.forms import OAuthError, requested_audience, requested_scopes, required
from a2a_gateway.oauth.grants.issuance import issue_access_token
from a2a_gateway.store.tables import Row, lookup_of

_PREFIX = "a2ar_"  # Lets secret scanners recognise one.


class AuthorizationCode(msgspec.Struct):
    """The person, whose groups could make it too long for a URL, is kept in memory under the grant's id."""

    asked: AuthorizationRequest
    scopes: tuple[str, ...]
    family: str
    """The secret that all of the grant's refresh tokens start with. Only one who held a token knows it."""
    expires_at: float


class GrantTerms(msgspec.Struct):
    person: AuthenticatedParty
    client_uid: str
    scopes: tuple[str, ...]
    audience: str
    binding: TokenBinding
    """A public client's refresh token is bound like its access token (RFC 9449 §5, RFC 8705 §4)."""


class RefreshGrantRow(Row, kw_only=True):
    TABLE = "grants"
    KEY = ("id",)
    LARGE = "terms"
    EXPIRED = "began_at < {now} - {longest_token_use} OR {superseded}"

    project_id: str
    id: str
    epoch: str
    began_at: float
    token_hash: str
    """Of the one refresh token that works."""
    terms: bytes

    def read_terms(self) -> GrantTerms:
        return msgspec.json.decode(self.terms, type=GrantTerms)


def new_family() -> str:
    return _PREFIX + secrets.token_urlsafe(24)


def grant_id(family: str) -> str:
    return _hash(family)[:32]


async def redeem_code(request: ClientRequest) -> dict[str, Any]:
    authority, form = request.authority, request.form
    code = authority.tickets.read(required(form, "code"), AuthorizationCode, request.now)
    person = code and await authority.sessions.recall(grant_id(code.family))
    if not (code and person) or code.asked.client_uid != request.login.uid:
        raise _invalid_grant("The code is not valid, has expired, or is another client's.")
    asked, verifier = code.asked, form.get("code_verifier", "")
    if not (CODE_VERIFIER_PATTERN.fullmatch(verifier) and compare_s256_code_challenge(verifier, asked.challenge)):
        raise _invalid_grant("The code_verifier is missing, or does not fit the challenge.")
    if form.get("redirect_uri", asked.redirect_uri) != asked.redirect_uri or asked.jkt not in ("", request.binding.jkt):
        raise _invalid_grant("The redirect_uri or the DPoP key is not that of the authorization request.")
    await request.admit(grant_id(code.family))
    audience = requested_audience(form, authority.issuer, request.revision, asked.audience)
    if not await authority.replay_cache.is_first_use(("code", code.family), code.expires_at):
        raise _reused(request, grant_id(code.family), "code")
    terms = GrantTerms(
        msgspec.json.decode(person, type=AuthenticatedParty), asked.client_uid, code.scopes, asked.audience, UNBOUND
    )
    return await _issue(request, code.family, terms, code.scopes, audience, request.now)


async def refresh(request: ClientRequest) -> dict[str, Any]:
    authority, token = request.authority, required(request.form, "refresh_token")
    row = await find_grant(request, token)
    terms = row and row.read_terms()
    if not (row and terms and terms.client_uid == request.login.uid) or not is_live(request, row):
        raise _invalid_grant("The refresh token is not valid, has expired, or is another client's.")
    if terms.binding not in (UNBOUND, request.binding):
        raise _invalid_grant("The refresh token is bound to another key or certificate.")
    with refused_as("invalid_grant"):
        await authority.deny_list.require_never_revoked([row.id])
    if not is_newest(row, token):
        raise _reused(request, row.id, "refresh token")
    await request.admit(row.id)
    audience = requested_audience(request.form, authority.issuer, request.revision, terms.audience)
    return await _issue(
        request, _family_of(token), terms, requested_scopes(request.form, terms.scopes), audience, row.began_at
    )


async def find_grant(request: ClientRequest, refresh_token: str) -> RefreshGrantRow | None:
    """Nobody else can use it until the request's changes are committed."""
    if not refresh_token.startswith(_PREFIX):
        return None
    await request.changes.lock([lookup_of(RefreshGrantRow, wanted := grant_id(_family_of(refresh_token)))])
    return await request.authority.store.latest(RefreshGrantRow, wanted)


def expiry_of(request: ClientRequest, began_at: float) -> int:
    return int(began_at) + request.authority.settings.limits.refresh_token_seconds


def is_live(request: ClientRequest, row: RefreshGrantRow) -> bool:
    return row.epoch == request.authority.store.epoch.id and request.now < expiry_of(request, row.began_at)


def is_newest(row: RefreshGrantRow, refresh_token: str) -> bool:
    return hmac.compare_digest(row.token_hash, _hash(refresh_token))


async def _issue(
    request: ClientRequest, family: str, terms: GrantTerms, scopes: tuple[str, ...], audience: str, began_at: float
) -> dict[str, Any]:
    with refused_as("invalid_grant"):
        identity = CallerIdentity(
            subject=request.binding.apply_to(terms.person),
            scopes=scopes,
            client=request.login,
            lineage=(grant_id(family),),
        )
        principal = await request.standing(identity, expiry_of(request, began_at))
    issued, token = issue_access_token(request, principal, audience), f"{family}.{secrets.token_urlsafe(32)}"
    kept = msgspec.structs.replace(terms, binding=request.binding if request.client.entry.public else UNBOUND)
    request.changes.add(
        RefreshGrantRow(
            project_id=principal.project,
            id=grant_id(family),
            epoch=request.authority.store.epoch.id,
            began_at=began_at,
            token_hash=_hash(token),
            terms=msgspec.json.encode(kept),
        )
    )
    return issued | {"refresh_token": token}


def _reused(request: ClientRequest, grant: str, what: str) -> OAuthError:
    """Two have held it, and there is no telling which is the thief."""
    request.revoke(grant)
    request.record.name_principal(request.caller)
    request.record.tokens = [grant]
    return _invalid_grant(f"The {what} was used before, so every token of its grant is now revoked.")


def _invalid_grant(description: str) -> OAuthError:
    return OAuthError("invalid_grant", description, cause=description)


def _family_of(refresh_token: str) -> str:
    return refresh_token.partition(".")[0]


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
