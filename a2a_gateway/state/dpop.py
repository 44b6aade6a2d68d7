"""DPoP proofs (RFC 9449) checked against the server's nonces and the replay cache."""

import time
from collections.abc import Sequence

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.identity.dpop import DpopNonces, DpopProof, invalid_proof, verify_proof
from a2a_gateway.state.replay_cache import ReplayCache


class ProofOfPossession(msgspec.Struct, frozen=True):
    """A request's unverified DPoP proofs and its TLS client certificate."""

    method: str
    url: str
    """Built from the public URL, never from the Host header."""
    proofs: Sequence[str]
    certificate: str | None
    """The thumbprint of a current certificate whose key the client proved in TLS."""


class DpopVerifier:
    """The DPoP verifier issues nonces, and accepts each proof once."""

    def __init__(self, replay_cache: ReplayCache, proof_seconds: int) -> None:
        self._replay_cache, self._proof_seconds = replay_cache, proof_seconds
        self._nonces, self._clock_steps = DpopNonces(), clock.step_count()

    def nonce(self) -> str:
        return self._current_nonces().current(clock.now())

    def verify(self, evidence: ProofOfPossession, token: str | None) -> DpopProof:
        """Verify the request's proof and its nonce, without using the proof up. Raises Refusal."""
        proof = verify_proof(evidence.proofs, evidence.method, evidence.url, token, time.time(), self._proof_seconds)
        self._current_nonces().require(proof.nonce, clock.now())
        return proof

    async def use_up(self, proof: DpopProof) -> None:
        """Mark the proof as used. Raises Refusal if it is a replay."""
        until = proof.good_until + clock.read().ahead + clock.STEP_SECONDS  # A smaller clock step ends no nonce.
        if not await self._replay_cache.is_first_use(("proof", proof.jkt, proof.jti), until):
            raise invalid_proof("The DPoP proof was used before.")

    def _current_nonces(self) -> DpopNonces:
        """Replace the nonces after a step of the system's clock, which could make a forgotten proof valid again."""
        if (steps := clock.step_count()) != self._clock_steps:
            self._nonces, self._clock_steps = DpopNonces(), steps
        return self._nonces
