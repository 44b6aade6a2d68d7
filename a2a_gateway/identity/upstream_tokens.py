"""Upstream tokens: the gateway sends one with each call to an agent or a tool server, and it is valid only there."""

import secrets
from typing import Any

import msgspec

from a2a_gateway.config.trust import AgentEntry
from a2a_gateway.identity.principal import CallerIdentity, Principal
from a2a_gateway.identity.tokens import VerifiedToken, not_valid, subject_claims_of, with_signing_key
from a2a_gateway.jose.jws import SignatureError, sign_jwt, verify_jwt
from a2a_gateway.jose.key_rotation import RotatingKeySet
from a2a_gateway.jose.keys import PublicKey

UPSTREAM_TOKEN_TYPE = "a2a-gateway-upstream+jwt"  # noqa: S105


def upstream_audience(agent_name: str) -> str:
    return f"urn:a2a-gateway:agent:{agent_name}"


def tools_audience(server_name: str) -> str:
    return f"urn:a2a-gateway:tools:{server_name}"


class _DelegationClaim(msgspec.Struct):
    """The claim that lets an agent exchange its upstream token for an access token."""

    identity: CallerIdentity
    agent: str
    until: int
    epoch: str
    ahead: int = 0
    """Seconds by which the gateway's clock (used for `until`) was ahead of the system's (used for `exp`)."""


class _UpstreamClaims(msgspec.Struct):
    iss: str
    aud: str
    exp: int
    iat: int
    jti: str
    delegation: _DelegationClaim


class UpstreamTokenMinter:
    """The minter signs upstream tokens, and verifies those that come back in a token exchange.

    The oldest key signs, so that agents can be given a new key before it is used.
    """

    def __init__(self, issuer: str, keys: RotatingKeySet, life_seconds: int, epoch: str) -> None:
        self._issuer, self._keys, self._life_seconds, self._epoch = issuer, keys, life_seconds, epoch
        self._used_until: dict[PublicKey, int] = {}
        """When each key's last exchangeable token expires, so that it can be exchanged after the key is retired."""

    def mint(
        self, principal: Principal, name: str, agent: AgentEntry, decision_id: str, now: float, owner: str, ahead: int
    ) -> str:
        """Return a token for the agent `name`, for a task that belongs to the uid `owner`.

        `now` is by the system's clock, which the agent uses. The gateway's clock is `ahead` seconds later.
        """
        key, claims = self._keys.private[0], self._claims(principal, upstream_audience(name), decision_id, now)
        if owner != principal.subject_uid:
            claims["task_owner"] = owner
        if agent.client and principal.expires_at:
            identity = msgspec.structs.replace(principal.identity, scopes=tuple(sorted(principal.scopes)))
            claims["scope"] = " ".join(identity.scopes)
            claims["delegation"] = _DelegationClaim(identity, agent.uid, principal.expires_at, self._epoch, ahead)
            self._used_until[key.public] = claims["exp"] + ahead
        return sign_jwt(claims, key, UPSTREAM_TOKEN_TYPE)

    def mint_for_tools(self, principal: Principal | None, name: str, decision_id: str, now: float) -> str:
        """Return a token for a tool server. Without a principal it names the gateway itself, for listing tools."""
        claims = self._claims(principal, tools_audience(name), decision_id or secrets.token_hex(16), now)
        return sign_jwt(claims, self._keys.private[0], UPSTREAM_TOKEN_TYPE)

    def read(self, text: str, now: float) -> tuple[VerifiedToken, str]:
        """Verify an exchangeable token, and return it with its agent's uid.

        The token expires no later than the caller's own. `now` and the token's times are by the gateway's clock.
        """
        # Another replica may have signed with a key until its retirement.
        used_until = self._used_until | {key: at + self._life_seconds for key, at in self._keys.withdrawn.items()}
        keys = [*self._keys.public, *(key for key, until in used_until.items() if now < until)]
        try:
            header, payload, signer = verify_jwt(text, keys)
            claims = msgspec.convert(payload, _UpstreamClaims)
        except (SignatureError, msgspec.ValidationError):
            raise not_valid("not a token minted for an agent that has a client") from None
        delegation = claims.delegation
        if header.get("typ") != UPSTREAM_TOKEN_TYPE or (claims.iss, delegation.epoch) != (self._issuer, self._epoch):
            raise not_valid("wrong type, issuer or epoch")
        identity = msgspec.structs.replace(delegation.identity, lineage=(*delegation.identity.lineage, claims.jti))
        issued_at, expires_at = claims.iat + delegation.ahead, min(claims.exp + delegation.ahead, delegation.until)
        return VerifiedToken(with_signing_key(signer, identity), claims.aud, issued_at, expires_at), delegation.agent

    def _claims(self, principal: Principal | None, audience: str, token_id: str, now: float) -> dict[str, Any]:
        caller, issued_at = principal.derived(_caller_claims) if principal else {"sub": "gateway"}, int(now)
        expires_at = issued_at + self._life_seconds
        return {**caller, "exp": expires_at, "iat": issued_at, "iss": self._issuer, "aud": audience, "jti": token_id}


def _caller_claims(principal: Principal) -> dict[str, Any]:
    return subject_claims_of(principal) | {"project": principal.project}
