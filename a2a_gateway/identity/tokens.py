"""The gateway's two tokens: access tokens for callers (RFC 9068), and the one minted for an agent."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.identity.clients import Client
from a2a_gateway.identity.principal import Principal
from a2a_gateway.jose.jws import SignatureError, sign_jwt, verify_jwt
from a2a_gateway.jose.keys import PrivateKey

ACCESS_TOKEN_TYPE = "at+jwt"  # noqa: S105
UPSTREAM_TOKEN_TYPE = "a2a-gateway-upstream+jwt"  # noqa: S105
CLOCK_SKEW_SECONDS = 30


class AccessClaims(msgspec.Struct):
    iss: str
    sub: str
    aud: str
    exp: int
    iat: int
    jti: str
    client_id: str
    scope: str
    auth_method: str
    epoch: str
    nbf: int | msgspec.UnsetType = msgspec.UNSET


def agent_audience(issuer: str, agent_name: str) -> str:
    """The audience of an access token that is narrowed to one agent (RFC 8707)."""
    return f"{issuer}/agents/{agent_name}"


def upstream_audience(agent_name: str) -> str:
    return f"urn:a2a-gateway:agent:{agent_name}"


@dataclass(frozen=True)
class AccessTokens:
    issuer: str
    key: PrivateKey
    life_seconds: int
    epoch: str
    """The store's. A restore may lose the records that limit a token, so it ends every earlier token."""

    def issue(self, principal: Principal, audience: str, now: float) -> str:
        claims = AccessClaims(
            iss=self.issuer,
            sub=principal.uid,
            aud=audience,
            exp=int(now) + self.life_seconds,
            iat=int(now),
            jti=secrets.token_hex(16),
            client_id=principal.name,
            scope=" ".join(sorted(principal.scopes)),
            auth_method=principal.auth_method,
            epoch=self.epoch,
        )
        return sign_jwt(msgspec.to_builtins(claims), self.key, ACCESS_TOKEN_TYPE)

    def verify(self, token: str, clients: Mapping[str, Client], agent_name: str | None, now: float) -> Principal:
        """`agent_name` is the agent that the request is for, if it is for one."""
        try:
            header, payload = verify_jwt(token, [self.key.public])
            claims = msgspec.convert(payload, AccessClaims)
        except (SignatureError, msgspec.ValidationError):
            raise _invalid("The access token is not valid.", "not a token that this gateway signed") from None
        if header.get("typ") != ACCESS_TOKEN_TYPE or claims.iss != self.issuer:
            raise _invalid("The access token is not valid.", "wrong type or issuer")
        if now >= claims.exp:
            raise _invalid("The access token has expired.", "expired")
        if max(claims.iat, claims.nbf or 0) > now + CLOCK_SKEW_SECONDS:
            raise _invalid("The access token is not valid yet.", "not valid yet")
        if claims.aud not in (self.issuer, agent_name and agent_audience(self.issuer, agent_name)):
            raise _invalid("The access token is for another resource.", "wrong audience")
        if claims.epoch != self.epoch:
            raise _invalid("The access token is no longer valid.", "issued in an earlier epoch")
        client = clients.get(claims.client_id)
        if client is None or client.entry.uid != claims.sub:
            raise _invalid("The access token is no longer valid.", f"client {claims.client_id} was removed")
        return client.as_principal(claims.scope.split(), claims.auth_method)


@dataclass(frozen=True)
class UpstreamTokens:
    issuer: str
    key: PrivateKey
    life_seconds: int

    def mint(self, principal: Principal, agent_name: str, decision_id: str, now: float, task_owner: str = "") -> str:
        claims = {
            "iss": self.issuer,
            "sub": principal.uid,
            "aud": upstream_audience(agent_name),
            "exp": int(now) + self.life_seconds,
            "iat": int(now),
            "jti": decision_id,
            "client_id": principal.name,
            "project": principal.project,
        }
        if task_owner not in ("", principal.uid):
            claims["task_owner"] = task_owner
        return sign_jwt(claims, self.key, UPSTREAM_TOKEN_TYPE)


def _invalid(message: str, cause: str) -> Refusal:
    return Refusal(Reason.INVALID_TOKEN, message, cause=cause)
