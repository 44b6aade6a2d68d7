"""DPoP proofs (RFC 9449) checked against the server's nonces and the replay cache."""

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

    def __init__(self, nonces: DpopNonces, replay_cache: ReplayCache, proof_seconds: int) -> None:
        self._nonces, self._replay_cache, self._proof_seconds = nonces, replay_cache, proof_seconds

    def nonce(self) -> str:
        return self._nonces.current(clock.now(), clock.ahead())

    def verify(self, evidence: ProofOfPossession, token: str | None) -> DpopProof:
        """Verify the request's proof and its nonce, without using the proof up. Raises Refusal."""
        reading = clock.read()
        proof = verify_proof(evidence.proofs, evidence.method, evidence.url, token, reading.system, self._proof_seconds)
        return msgspec.structs.replace(proof, good_until=self._nonces.require(proof, reading.now, reading.ahead))

    async def use_up(self, proof: DpopProof) -> None:
        """Mark a proof that `verify` returned as used. Raises Refusal if it is a replay."""
        if not await self._replay_cache.is_first_use(("proof", proof.jkt, proof.jti), proof.good_until):
            raise invalid_proof("The DPoP proof was used before.")
