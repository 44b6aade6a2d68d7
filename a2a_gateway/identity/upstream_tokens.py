"""The token that is minted for an agent or a tool server, and is good nowhere else."""

import secrets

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
    """What a token for an agent carries so that it can be exchanged."""

    identity: CallerIdentity
    agent: str
    until: int
    epoch: str
    ahead: int = 0
    """How far the gateway's clock, which `until` goes by, was ahead of the system's, which `exp` goes by."""


class _UpstreamClaims(msgspec.Struct):
    iss: str
    aud: str
    exp: int
    iat: int
    jti: str
    delegation: _DelegationClaim


class UpstreamTokenMinter:
    """The oldest key signs, so that agents can be given a new one before it is used."""

    def __init__(self, issuer: str, keys: RotatingKeySet, life_seconds: int, epoch: str) -> None:
        self._issuer, self._keys, self._life_seconds, self._epoch = issuer, keys, life_seconds, epoch
        self._used_until: dict[PublicKey, int] = {}
        """So that a token which is out when its key is retired can still be exchanged."""

    def mint(
        self,
        principal: Principal,
        name: str,
        agent: AgentEntry,
        decision_id: str,
        now: float,
        task_owner: str,
        *,
        ahead: int,
    ) -> str:
        """`now` is by the system's clock, as the agent's is. The gateway's is `ahead` of that."""
        key, expires_at = self._keys.private[0], int(now) + self._life_seconds
        claims = subject_claims_of(principal) | {
            "iss": self._issuer,
            "aud": upstream_audience(name),
            "exp": expires_at,
            "iat": int(now),
            "jti": decision_id,
            "project": principal.project,
        }
        if task_owner != principal.subject_uid:
            claims["task_owner"] = task_owner
        if agent.client and principal.expires_at:
            identity = msgspec.structs.replace(principal.identity, scopes=tuple(sorted(principal.scopes)))
            claims["scope"] = " ".join(identity.scopes)
            claims["delegation"] = _DelegationClaim(identity, agent.uid, principal.expires_at, self._epoch, ahead)
            self._used_until[key.public] = expires_at + ahead
        return sign_jwt(claims, key, UPSTREAM_TOKEN_TYPE)

    def mint_for_tools(self, principal: Principal | None, name: str, decision_id: str, now: float) -> str:
        """Without a principal it is the gateway's own, for listing the server's tools."""
        caller = subject_claims_of(principal) | {"project": principal.project} if principal else {"sub": "gateway"}
        times = {"exp": int(now) + self._life_seconds, "iat": int(now), "jti": decision_id or secrets.token_hex(16)}
        return sign_jwt(
            caller | {"iss": self._issuer, "aud": tools_audience(name)} | times,
            self._keys.private[0],
            UPSTREAM_TOKEN_TYPE,
        )

    def read(self, text: str, now: float) -> tuple[VerifiedToken, str]:
        """One that can be exchanged, and the uid of its agent. It lasts no longer than the caller's own.

        `now` and the token's times are by the gateway's clock.
        """
        keys = [*self._keys.public, *(key for key, until in self._used_until.items() if now < until)]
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
