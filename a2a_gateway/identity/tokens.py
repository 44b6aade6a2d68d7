"""Access tokens for callers (RFC 9068)."""

import secrets
from dataclasses import dataclass, field
from typing import Any

import msgspec

from a2a_gateway._lib.cache import LruCache, cache_key
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.principal import BEARER, DPOP, MTLS, AuthenticatedParty, CallerIdentity, Principal
from a2a_gateway.jose.jws import SignatureError, sign_jwt, verify_jwt
from a2a_gateway.jose.key_rotation import RotatingKeySet
from a2a_gateway.jose.keys import PublicKey

ACCESS_TOKEN_TYPE = "at+jwt"  # noqa: S105
CLOCK_SKEW_SECONDS = 30
MCP_PATH = "/mcp"
TOKEN_CACHE_SIZE = 16_384


class TokenBinding(msgspec.Struct, frozen=True, omit_defaults=True):
    """A token's `cnf`: what must come with it."""

    jkt: str = ""
    certificate: str = msgspec.field(default="", name="x5t#S256")

    @property
    def proof(self) -> str:
        return DPOP if self.jkt else MTLS if self.certificate else BEARER

    def apply_to(self, party: AuthenticatedParty) -> AuthenticatedParty:
        keys = tuple(dict.fromkeys(filter(None, (*party.keys, self.jkt, self.certificate))))
        return msgspec.structs.replace(party, proof=self.proof, keys=keys)


UNBOUND = TokenBinding()


@dataclass(frozen=True)
class VerifiedToken:
    """One whose signature, type and issuer hold. Whether it may be used now, and by whom, is yet to be asked."""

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
    """The audience of an access token that is narrowed to one agent (RFC 8707)."""
    return f"{issuer}/agents/{agent_name}"


def subject_claims_of(principal: Principal) -> dict[str, Any]:
    """Who it is, for those who read a token. In `act` the last actor is outermost (RFC 8693 §4.1)."""
    claims: dict[str, Any] = {}
    for actor, party in zip(principal.actors, principal.identity.actors, strict=True):
        claims = {"act": {"sub": party.uid, "client_id": actor.entity.id} | claims}
    client_id = claims["act"]["client_id"] if claims else principal.auth_context.client or principal.entity.id
    return {"sub": principal.subject_uid, "principal": str(principal.entity), "client_id": client_id} | claims


@dataclass(frozen=True)
class AccessTokenCodec:
    issuer: str
    keys: RotatingKeySet
    """The newest signs."""
    life_seconds: int
    epoch: str
    """The store's. A restore may lose the records that limit a token, so it ends every earlier token."""
    _verified: LruCache[bytes, tuple[VerifiedToken, PublicKey]] = field(
        default_factory=lambda: LruCache(TOKEN_CACHE_SIZE), init=False
    )

    def issue(
        self, principal: Principal, audience: str, binding: TokenBinding, now: float
    ) -> tuple[str, VerifiedToken]:
        """It expires no later than the principal does."""
        life = int(now) + self.life_seconds
        identity = msgspec.structs.replace(
            principal.identity,
            scopes=tuple(sorted(principal.scopes)),
            lineage=(*principal.identity.lineage, secrets.token_hex(16)),
        )
        token = VerifiedToken(identity, audience, int(now), min(life, principal.expires_at or life), binding)
        claims = subject_claims_of(principal) | {
            "iss": self.issuer,
            "aud": audience,
            "exp": token.expires_at,
            "iat": token.issued_at,
            "jti": token.id,
            "scope": " ".join(identity.scopes),
            "auth_method": identity.subject.auth_method,
            "epoch": self.epoch,
            "identity": identity,
        }
        confirmation = {} if binding == UNBOUND else {"cnf": binding}
        return sign_jwt(claims | confirmation, self.keys.private[-1], ACCESS_TOKEN_TYPE), token

    def read(self, text: str) -> VerifiedToken:
        """A signature is verified once, for as long as its key is kept. All else is asked at each use."""
        known = self._verified.get(key := cache_key(text.encode(errors="surrogatepass")))
        if known is None or known[1] not in self.keys.public:
            known = self._verified.put(key, self._verify(text))
        return known[0]

    def _verify(self, text: str) -> tuple[VerifiedToken, PublicKey]:
        try:
            header, payload, signer = verify_jwt(text, self.keys.public)
            claims = msgspec.convert(payload, _AccessClaims)
        except (SignatureError, msgspec.ValidationError):
            raise not_valid("not a token that this gateway signed") from None
        if header.get("typ") != ACCESS_TOKEN_TYPE or claims.iss != self.issuer:
            raise not_valid("wrong type or issuer")
        if claims.epoch != self.epoch:
            raise no_longer_valid("issued in an earlier epoch")
        good_from = max(claims.iat, claims.nbf)
        return VerifiedToken(
            with_signing_key(signer, claims.identity), claims.aud, good_from, claims.exp, claims.cnf
        ), signer


def with_signing_key(signer: PublicKey, identity: CallerIdentity) -> CallerIdentity:
    """So that a lock on one of the gateway's own keys ends what that key signed."""
    keys = tuple(dict.fromkeys((*identity.subject.keys, signer.thumbprint)))
    return msgspec.structs.replace(identity, subject=msgspec.structs.replace(identity.subject, keys=keys))


def invalid_token(message: str, cause: str) -> Refusal:
    return Refusal(Reason.INVALID_TOKEN, message, cause=cause)


def not_valid(cause: str) -> Refusal:
    return invalid_token("The access token is not valid.", cause)


def no_longer_valid(cause: str) -> Refusal:
    return invalid_token("The access token is no longer valid.", cause)
