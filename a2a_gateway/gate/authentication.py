"""Who is calling: from a token and its proof to a principal, and whether that principal still stands."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.config.limits import Limits
from a2a_gateway.identity.dpop import DpopNonces, DpopProof, invalid_proof, verify_proof
from a2a_gateway.identity.principal import CallerIdentity, Principal
from a2a_gateway.identity.tokens import (
    AccessTokenCodec,
    TokenBinding,
    VerifiedToken,
    invalid_token,
    no_longer_valid,
    not_valid,
)
from a2a_gateway.jose.jws import SignatureError, unverified_claims
from a2a_gateway.policy.name_folding import fold
from a2a_gateway.policy.restricted_groups import restricted_groups
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.state.task_owners import SharedState
from a2a_gateway.upstream.upstreams import Upstreams


class ProofOfPossession(msgspec.Struct, frozen=True):
    """What a request offers to show that it holds a key."""

    method: str
    url: str
    """From the public URL, never from Host."""
    proofs: Sequence[str]
    certificate: str | None
    """The thumbprint of a current certificate whose key it proved in TLS."""


class PresentedToken(msgspec.Struct, frozen=True):
    token: str
    is_dpop: bool
    evidence: ProofOfPossession


class Authenticator:
    def __init__(
        self,
        tokens: AccessTokenCodec,
        deny_list: DenyList,
        taints: TaintTracker,
        upstreams: Upstreams,
        state: SharedState,
        limits: Limits,
    ) -> None:
        self.tokens, self.deny_list, self.taints = tokens, deny_list, taints
        self._nonces, self._clock_steps = DpopNonces(), clock.step_count()
        self._agent_registry = upstreams.agent_registry
        self._cards, self._providers, self._state, self._limits = (
            upstreams.client_cards,
            upstreams.providers,
            state,
            limits,
        )

    async def authenticate(self, presented: PresentedToken, resource: str | None) -> VerifiedToken:
        """`resource` is the audience that a token for only this part of the gateway would have."""
        token, issuer = await self.read(presented.token), self.tokens.issuer
        token.require_current(clock.now())
        if token.audience not in (issuer, resource):
            raise invalid_token("The access token is for another resource.", "wrong audience")
        await self._require_possession(token.binding, presented)
        return token

    async def read(self, text: str) -> VerifiedToken:
        """`iss` chooses whose keys are tried, and no other's are. The token's times are by the gateway's clock."""
        claimed = None
        if self._providers.by_url:
            with suppress(SignatureError):
                claimed = unverified_claims(text).get("iss")
        provider = self._providers.by_url.get(claimed) if isinstance(claimed, str) else None
        if provider is None and isinstance(claimed, str) and claimed != self.tokens.issuer:
            other = claimed[:-1] if claimed.endswith("/") else f"{claimed}/"
            if near := self._providers.by_url.get(other):
                raise not_valid(f"its iss and the url of issuer {near.issuer.name} differ in a last slash")
        if provider is None or claimed == self.tokens.issuer:
            return self.tokens.read(text)
        token = provider.issuer.read_access_token(text, await provider.keys_for(text), self.tokens.issuer)
        if ahead := clock.ahead():
            # Its issuer goes by the system's clock. By the gateway's, its revocation may have left memory.
            await self.deny_list.require_never_revoked(token.identity.lineage)
            return replace(token, issued_at=token.issued_at + ahead, expires_at=token.expires_at + ahead)
        return token

    async def resolve(self, identity: CallerIdentity, revision: Revision, expires_at: int | None) -> Principal:
        """As `as_of`, once any card that does not verify has been looked for again."""
        for _, client in revision.roster.clients_in(identity):
            await self._cards.settle(client)
        for agent in filter(None, (revision.agents_by_uid.get(party.agent) for party in identity.actors)):
            await self._agent_registry.await_first_fetch(agent)
        return self.as_of(identity, revision, expires_at)

    def as_of(self, identity: CallerIdentity, revision: Revision, expires_at: int | None) -> Principal:
        # A token ends with the credential that got it. A push config, which has no expiry, outlives rotations.
        for party, client in revision.roster.clients_in(identity) if expires_at else ():
            if party.credential and not client.has_credential(party.credential, clock.now()):
                raise no_longer_valid(f"the credential of client {client.name} was replaced")
        principal = revision.roster.resolve(identity, self._cards.card_of, expires_at)
        if principal.unknown_groups:
            self._require_unrestricted(principal, revision)
        for party in identity.actors:  # An agent acts for others only while its own card stands.
            name = revision.agents_by_uid[party.agent].name
            card_status = self._agent_registry.card_status(name)
            problem = f"the card of agent {name}: {card_status.problem}" if card_status.is_distrusted else None
            names = principal.lock_names | card_status.lock_names
            principal = replace(principal, lock_names=names, card_problem=principal.card_problem or problem)
        return principal

    def _require_unrestricted(self, principal: Principal, revision: Revision) -> None:
        """A caller who may be in a group is held to the locks and forbids on it, whenever those came."""
        untold = "the caller's identity provider sent no whole list of its groups"
        locks = (f"group:{group}" for group in sorted(principal.unknown_groups))
        self.deny_list.require_unlocked(locks, f"a group, and {untold}")
        if restricted := {
            each for each in principal.unknown_groups if fold(each) in restricted_groups(revision.policy)
        }:
            cause = (
                f"{principal.entity} may be in the group {min(restricted)}, which a rule restricts: its groups claim "
                "is missing, unreadable or cut short. If its issuer leaves out only empty lists, set omits_empty_groups"
            )
            raise invalid_token(f"Policy restricts a group, and {untold}.", cause)

    def nonce(self) -> str:
        return self._current_nonces().current(clock.now())

    def _current_nonces(self) -> DpopNonces:
        """A step of the system's clock ends them, or a used proof that is forgotten could be in date again."""
        if (steps := clock.step_count()) != self._clock_steps:
            self._nonces, self._clock_steps = DpopNonces(), steps
        return self._nonces

    def check_proof(self, evidence: ProofOfPossession, token: str | None) -> DpopProof:
        now = time.time()
        proof = verify_proof(evidence.proofs, evidence.method, evidence.url, token, now, self._limits.proof_seconds)
        self._current_nonces().require(proof.nonce, clock.now())
        return proof

    async def use_up(self, proof: DpopProof) -> None:
        until = proof.good_until + clock.read().ahead + clock.STEP_SECONDS  # A smaller step ends no nonce.
        if not await self._state.is_first_use(("proof", proof.jkt, proof.jti), until):
            raise invalid_proof("The DPoP proof was used before.")

    async def _require_possession(self, binding: TokenBinding, presented: PresentedToken) -> None:
        if binding.certificate and binding.certificate != presented.evidence.certificate:
            raise invalid_token("The access token is bound to another TLS certificate.", "not its certificate")
        if binding.jkt and not presented.is_dpop:
            raise invalid_token("The access token is bound to a key: use the DPoP scheme.", "bound, and sent as Bearer")
        if presented.is_dpop and not binding.jkt:
            raise invalid_token(
                "The access token is bound to no key: use the Bearer scheme.", "unbound, and sent as DPoP"
            )
        if binding.jkt:
            proof = self.check_proof(presented.evidence, presented.token)
            if proof.jkt != binding.jkt:
                raise invalid_proof("The DPoP proof is not by the key that the access token is bound to.")
            await self.use_up(proof)
