"""The gateway's access tokens for callers (RFC 9068)."""

import re
import secrets
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from a2a_gateway._lib.cache import LruCache, cache_key
from a2a_gateway.config.fields import NAME_PATTERN
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.principal import BEARER, DPOP, MTLS, AuthenticatedParty, CallerIdentity, Principal
from a2a_gateway.jose.jws import CLOCK_SKEW_SECONDS, MAX_JWT_CHARACTERS, SignatureError, sign_jwt, verify_jwt
from a2a_gateway.jose.key_rotation import RotatingKeySet
from a2a_gateway.jose.keys import PublicKey

ACCESS_TOKEN_TYPE = "at+jwt"  # noqa: S105
MCP_PATH = "/mcp"
SEARCH_ENDPOINT = "_search"
RUNS_PATH, RUN_ID = f"{MCP_PATH}/_run", "[0-9a-f]{24}"
_MCP_PATHS = re.compile(rf"{MCP_PATH}(/({NAME_PATTERN.pattern}|{SEARCH_ENDPOINT}))?|{RUNS_PATH}/{RUN_ID}")
TOKEN_CACHE_SIZE = 32_768
EXTERNAL_CACHE_SIZE = 4096
"""The size of each cache for external users. One user's name and groups can take 16 KB."""


class TokenBinding(msgspec.Struct, frozen=True, omit_defaults=True):
    """A token's `cnf` claim: the DPoP key or the TLS certificate that must be presented with the token."""

    jkt: str = ""
    certificate: str = msgspec.field(default="", name="x5t#S256")

    @property
    def proof(self) -> str:
        return DPOP if self.jkt else MTLS if self.certificate else BEARER

    @property
    def token_type(self) -> str:
        return "DPoP" if self.jkt else "Bearer"

    def apply_to(self, party: AuthenticatedParty) -> AuthenticatedParty:
        """Return the party with this binding's proof type and key ids added."""
        keys = tuple(dict.fromkeys(filter(None, (*party.keys, self.jkt, self.certificate))))
        return msgspec.structs.replace(party, proof=self.proof, keys=keys)


UNBOUND = TokenBinding()


@dataclass(frozen=True)
class VerifiedToken:
    """A token whose signature, type and issuer are verified. Its times, audience and binding are not checked yet."""

    identity: CallerIdentity
    audience: str
    issued_at: float
    expires_at: int
    binding: TokenBinding = UNBOUND

    @property
    def id(self) -> str:
        return self.identity.lineage[-1]

    def require_current(self, now: float) -> None:
        if now >= self.expires_at:
            raise invalid_token("The access token has expired.", "expired")
        if self.issued_at > now + CLOCK_SKEW_SECONDS:
            raise invalid_token("The access token is not valid yet.", "not valid yet")


class _AccessClaims(msgspec.Struct):
    iss: str
    aud: str
    exp: int
    iat: int
    epoch: str
    identity: CallerIdentity
    nbf: int = 0
    cnf: TokenBinding = UNBOUND


def agent_audience(issuer: str, agent_name: str) -> str:
    """Return the audience of an access token that is narrowed to one agent (RFC 8707)."""
    return f"{issuer}/agents/{agent_name}"


def is_mcp_path(path: str) -> bool:
    """Whether the path has the form of an MCP endpoint. Asking whether one exists would show which servers do."""
    return _MCP_PATHS.fullmatch(path) is not None


def covers(audience: str, resource: str | None, issuer: str) -> bool:
    """Whether a token for the audience works at the resource. One for `/mcp` works at every path below it.

    A run's endpoint takes only its own tokens, so that no runner comes to hand its model a wider one.
    """
    if resource is not None and resource.startswith(f"{issuer}{RUNS_PATH}/"):
        return audience == resource
    if audience in (issuer, resource):
        return True
    return audience == issuer + MCP_PATH and resource is not None and resource.startswith(f"{audience}/")


def subject_claims_of(principal: Principal) -> dict[str, Any]:
    """Return the claims that name a token's caller. In `act` the last actor is outermost (RFC 8693 §4.1)."""
    claims: dict[str, Any] = {}
    for actor, party in zip(principal.actors, principal.identity.actors, strict=True):
        claims = {"act": {"sub": party.uid, "client_id": actor.entity.id} | claims}
    client_id = claims["act"]["client_id"] if claims else principal.auth_context.client or principal.entity.id
    return {"sub": principal.subject_uid, "principal": str(principal.entity), "client_id": client_id} | claims


class AccessTokenCodec:
    """The access token codec signs the gateway's access tokens with its newest key, and verifies them.

    `epoch` is the store's. A restore may lose the records that limit a token, so a new epoch ends every earlier token.
    """

    def __init__(self, issuer: str, keys: RotatingKeySet, life_seconds: int, epoch: str) -> None:
        self.issuer, self._keys, self._life_seconds, self._epoch = issuer, keys, life_seconds, epoch
        self._verified: LruCache[bytes, tuple[VerifiedToken, PublicKey]] = LruCache(TOKEN_CACHE_SIZE)

    def issue(self, principal: Principal, audience: str, cnf: TokenBinding, now: float) -> tuple[str, VerifiedToken]:
        """Return a signed token and its content. It expires no later than the principal does."""
        life = int(now) + self._life_seconds
        scopes, lineage = tuple(sorted(principal.scopes)), (*principal.identity.lineage, secrets.token_hex(16))
        identity = msgspec.structs.replace(principal.identity, scopes=scopes, lineage=lineage)
        token = VerifiedToken(identity, audience, int(now), min(life, principal.expires_at or life), cnf)
        claims = subject_claims_of(principal) | {
            "iss": self.issuer,
            "aud": audience,
            "exp": token.expires_at,
            "iat": token.issued_at,
            "jti": token.id,
            "scope": " ".join(identity.scopes),
            "auth_method": identity.subject.auth_method,
            "epoch": self._epoch,
            "identity": identity,
        }
        confirmation = {} if cnf == UNBOUND else {"cnf": cnf}
        text = sign_jwt(claims | confirmation, key := self._keys.private[-1], ACCESS_TOKEN_TYPE)
        if len(text) <= MAX_JWT_CHARACTERS:  # Its first call then need not verify what was signed here.
            signed = replace(token, identity=with_signing_key(key.public, identity))
            self._verified.put(cache_key(text.encode()), (signed, key.public))
        return text, token

    def known(self, text: str) -> VerifiedToken | None:
        """Return a token that was issued or verified here lately, if its signing key is still trusted."""
        entry = self._verified.get(cache_key(text.encode(errors="surrogatepass")))
        return entry[0] if entry and self._keys.accepts(entry[1]) else None

    def read(self, text: str) -> VerifiedToken:
        """Verify a token's signature, type, issuer and epoch. The result is cached while its signing key is trusted."""
        if token := self.known(text):
            return token
        verified = self._verify(text)
        return self._verified.put(cache_key(text.encode()), verified)[0]

    def _verify(self, text: str) -> tuple[VerifiedToken, PublicKey]:
        try:
            header, payload, signer = verify_jwt(text, self._keys.public)
            claims = msgspec.convert(payload, _AccessClaims)
        except (SignatureError, msgspec.ValidationError):
            raise not_valid("not a token that this gateway signed") from None
        if header.get("typ") != ACCESS_TOKEN_TYPE or claims.iss != self.issuer:
            raise not_valid("wrong type or issuer")
        if claims.epoch != self._epoch:
            raise no_longer_valid("issued in an earlier epoch")
        identity = with_signing_key(signer, claims.identity)
        return VerifiedToken(identity, claims.aud, max(claims.iat, claims.nbf), claims.exp, claims.cnf), signer


def with_signing_key(signer: PublicKey, identity: CallerIdentity) -> CallerIdentity:
    """Add the token's signing key to its identity, so that a lock on a gateway key ends the tokens that it signed."""
    keys = tuple(dict.fromkeys((*identity.subject.keys, signer.thumbprint)))
    return msgspec.structs.replace(identity, subject=msgspec.structs.replace(identity.subject, keys=keys))


def invalid_token(message: str, cause: str) -> Refusal:
    return Refusal(Reason.INVALID_TOKEN, message, cause=cause)


def not_valid(cause: str) -> Refusal:
    return invalid_token("The access token is not valid.", cause)


def no_longer_valid(cause: str) -> Refusal:
    return invalid_token("The access token is no longer valid.", cause)
