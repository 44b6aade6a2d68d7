"""A person's consent to a client: first a code, then a line of refresh tokens of which only the newest works."""

import hashlib
import hmac
import secrets
from typing import Any

import msgspec
from authlib.oauth2.rfc7636.challenge import CODE_VERIFIER_PATTERN, compare_s256_code_challenge

from a2a_gateway.identity.principal import Identity, Party
from a2a_gateway.identity.tokens import UNBOUND, Binding
from a2a_gateway.oauth.authority import Asking, refused_as
from a2a_gateway.oauth.authorization import Authorization
from a2a_gateway.oauth.forms import OAuthError, asked_audience, asked_scopes, required
from a2a_gateway.oauth.issuing import issue_access_token
from a2a_gateway.store.tables import Row, lookup_of

_PREFIX = "a2ar_"  # Lets secret scanners recognise one.


class Code(msgspec.Struct):
    """The person, whose groups could make it too long for a URL, is kept in memory under the grant's id."""

    asked: Authorization
    scopes: tuple[str, ...]
    line: str
    """The secret that all of the grant's refresh tokens start with. Only one who held a token knows it."""
    expires_at: float


class Terms(msgspec.Struct):
    person: Party
    client_uid: str
    scopes: tuple[str, ...]
    audience: str
    binding: Binding
    """A public client's refresh token is bound like its access token (RFC 9449 §5, RFC 8705 §4)."""


class GrantRow(Row, kw_only=True):
    TABLE = "grants"
    KEY = ("id",)
    LARGE = "terms"

    project_id: str
    id: str
    epoch: str
    began_at: float
    token_hash: str
    """Of the one refresh token that works."""
    terms: bytes

    def read_terms(self) -> Terms:
        return msgspec.json.decode(self.terms, type=Terms)


def new_line() -> str:
    return _PREFIX + secrets.token_urlsafe(24)


def grant_id(line: str) -> str:
    return _hash(line)[:32]


async def redeem_code(asking: Asking) -> dict[str, Any]:
    authority, form = asking.authority, asking.form
    code = authority.tickets.read(required(form, "code"), Code, asking.now)
    person = code and await authority.state.recall(grant_id(code.line))
    if not (code and person) or code.asked.client_uid != asking.login.uid:
        raise _invalid_grant("The code is not valid, has expired, or is another client's.")
    asked, verifier = code.asked, form.get("code_verifier", "")
    if not (CODE_VERIFIER_PATTERN.fullmatch(verifier) and compare_s256_code_challenge(verifier, asked.challenge)):
        raise _invalid_grant("The code_verifier is missing, or does not fit the challenge.")
    if form.get("redirect_uri", asked.redirect_uri) != asked.redirect_uri or asked.jkt not in ("", asking.binding.jkt):
        raise _invalid_grant("The redirect_uri or the DPoP key is not that of the authorization request.")
    await asking.admit(grant_id(code.line))
    audience = asked_audience(form, authority.issuer, asking.revision, asked.audience)
    if not await authority.state.is_first_use(("code", code.line), code.expires_at):
        raise _reused(asking, grant_id(code.line), "code")
    terms = Terms(msgspec.json.decode(person, type=Party), asked.client_uid, code.scopes, asked.audience, UNBOUND)
    return await _issue(asking, code.line, terms, code.scopes, audience, asking.now)


async def refresh(asking: Asking) -> dict[str, Any]:
    authority, token = asking.authority, required(asking.form, "refresh_token")
    row = await find_grant(asking, token)
    terms = row and row.read_terms()
    if not (row and terms and terms.client_uid == asking.login.uid) or not is_live(asking, row):
        raise _invalid_grant("The refresh token is not valid, has expired, or is another client's.")
    if terms.binding not in (UNBOUND, asking.binding):
        raise _invalid_grant("The refresh token is bound to another key or certificate.")
    with refused_as("invalid_grant"):
        await authority.callers.bans.require_never_revoked([row.id])
    if not is_newest(row, token):
        raise _reused(asking, row.id, "refresh token")
    await asking.admit(row.id)
    audience = asked_audience(asking.form, authority.issuer, asking.revision, terms.audience)
    return await _issue(asking, _line_of(token), terms, asked_scopes(asking.form, terms.scopes), audience, row.began_at)


async def find_grant(asking: Asking, refresh_token: str) -> GrantRow | None:
    """Nobody else can use it until the request's changes are committed."""
    if not refresh_token.startswith(_PREFIX):
        return None
    await asking.changes.lock([lookup_of(GrantRow, wanted := grant_id(_line_of(refresh_token)))])
    return await asking.authority.store.latest(GrantRow, wanted)


def expiry_of(asking: Asking, began_at: float) -> int:
    return int(began_at) + asking.authority.settings.limits.refresh_token_seconds


def is_live(asking: Asking, row: GrantRow) -> bool:
    return row.epoch == asking.authority.store.epoch.id and asking.now < expiry_of(asking, row.began_at)


def is_newest(row: GrantRow, refresh_token: str) -> bool:
    return hmac.compare_digest(row.token_hash, _hash(refresh_token))


async def _issue(
    asking: Asking, line: str, terms: Terms, scopes: tuple[str, ...], audience: str, began_at: float
) -> dict[str, Any]:
    with refused_as("invalid_grant"):
        identity = Identity(
            subject=asking.binding.onto(terms.person), scopes=scopes, client=asking.login, lineage=(grant_id(line),)
        )
        principal = await asking.standing(identity, expiry_of(asking, began_at))
    issued, token = issue_access_token(asking, principal, audience), f"{line}.{secrets.token_urlsafe(32)}"
    kept = msgspec.structs.replace(terms, binding=asking.binding if asking.client.entry.public else UNBOUND)
    asking.changes.add(
        GrantRow(
            project_id=principal.project,
            id=grant_id(line),
            epoch=asking.authority.store.epoch.id,
            began_at=began_at,
            token_hash=_hash(token),
            terms=msgspec.json.encode(kept),
        )
    )
    return issued | {"refresh_token": token}


def _reused(asking: Asking, grant: str, what: str) -> OAuthError:
    """Two have held it, and there is no telling which is the thief."""
    asking.revoke(grant)
    asking.record.name_principal(asking.caller)
    asking.record.tokens = [grant]
    return _invalid_grant(f"The {what} was used before, so every token of its grant is now revoked.")


def _invalid_grant(description: str) -> OAuthError:
    return OAuthError("invalid_grant", description, cause=description)


def _line_of(refresh_token: str) -> str:
    return refresh_token.partition(".")[0]


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
