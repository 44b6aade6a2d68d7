"""Authentication turns an access token and its proof of possession into a principal."""

from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.identity.clients import RegisteredClient
from a2a_gateway.identity.dpop import invalid_proof
from a2a_gateway.identity.principal import AuthenticatedParty, CallerIdentity, Principal
from a2a_gateway.identity.tokens import (
    UNBOUND,
    AccessTokenCodec,
    VerifiedToken,
    covers,
    invalid_token,
    no_longer_valid,
    not_valid,
)
from a2a_gateway.jose.jws import SignatureError, unverified_claims
from a2a_gateway.policy.name_folding import fold_name
from a2a_gateway.policy.restricted_groups import restricted_groups
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.state.dpop import DpopVerifier, ProofOfPossession
from a2a_gateway.upstream.a2a.client_cards import ClientCardRegistry
from a2a_gateway.upstream.a2a.registry import AgentRegistry
from a2a_gateway.upstream.client_keys import ClientKeyRegistry
from a2a_gateway.upstream.identity_providers import IdentityProvider, IdentityProviders


class PresentedToken(msgspec.Struct, frozen=True):
    """An access token as the request sent it, not yet verified."""

    token: str
    is_dpop: bool
    evidence: ProofOfPossession


@dataclass(frozen=True)
class Authenticator:
    """The authenticator verifies an access token and its proof of possession, and resolves the principal."""

    _tokens: AccessTokenCodec
    _dpop: DpopVerifier
    _deny_list: DenyList
    _providers: IdentityProviders
    _client_cards: ClientCardRegistry
    _client_keys: ClientKeyRegistry
    _agent_registry: AgentRegistry

    async def authenticate(self, presented: PresentedToken, resource: str | None, revision: Revision) -> Principal:
        """Verify the token and its proof, and return its principal. It must be for `resource`. Raises Refusal."""
        token = self._tokens.known(presented.token) or await self.read_token(presented.token)
        issuer = self._tokens.issuer
        token.require_current(clock.now())
        if not covers(token.audience, resource, issuer):
            raise invalid_token("The access token is for another resource.", "wrong audience")
        if presented.is_dpop or token.binding != UNBOUND:
            await self._require_possession(token, presented)
        identity, until = token.identity, token.expires_at
        return revision.resolver.fixed_principal(identity, until) or await self.resolve(identity, revision, until)

    def expect(self, text: str, revision: Revision) -> None:
        """Resolve the principal of a token that was just issued, so that its first call does not wait for that."""
        if token := self._tokens.known(text):
            revision.resolver.resolve(token.identity, self._client_cards.card_of, token.expires_at)

    async def read_token(self, text: str) -> VerifiedToken:
        """Verify a token's signature and return its claims, with its times by the gateway's clock."""
        if not (token := self._providers.known(text)):
            if not (provider := self._provider_of(text)):
                return self._tokens.read(text)
            token = await self._providers.verify(provider, text, self._tokens.issuer)
        if ahead := clock.ahead():
            # The issuer uses the system's clock. By the gateway's clock, a revocation may have left memory already.
            await self._deny_list.require_never_revoked(token.identity.lineage)
            return replace(token, issued_at=token.issued_at + ahead, expires_at=token.expires_at + ahead)
        return token

    def _provider_of(self, text: str) -> IdentityProvider | None:
        """Return the external issuer that the `iss` claim or a JWT-SVID's trust domain names. Only its keys count."""
        claimed = None
        if self._providers.by_url:
            with suppress(SignatureError):
                claimed = self._providers.issuer_claimed_by(unverified_claims(text), self._tokens.issuer)
        if not isinstance(claimed, str) or claimed == self._tokens.issuer:
            return None
        provider, other = self._providers.by_url.get(claimed), claimed[:-1] if claimed.endswith("/") else f"{claimed}/"
        if provider is None and (near := self._providers.by_url.get(other)):
            raise not_valid(f"its iss and the url of issuer {near.issuer.name} differ in a last slash")
        return provider

    async def resolve(self, identity: CallerIdentity, revision: Revision, expires_at: int | None) -> Principal:
        """Return `current_principal`, after looking again for any card or key of the identity's that is missing."""
        for party, client in revision.resolver.clients_in(identity):
            await self._client_cards.settle(client)
            if expires_at and client.keys_urls and self._was_replaced(party, client):
                await self._client_keys.refetch(client)
        for agent in filter(None, (revision.agents_by_uid.get(party.agent) for party in identity.actors)):
            await self._agent_registry.await_first_fetch(agent)
        return self.current_principal(identity, revision, expires_at)

    def current_principal(self, identity: CallerIdentity, revision: Revision, expires_at: int | None) -> Principal:
        """Return who the identity is under this revision and the cards known now. Raises Refusal."""
        # A token ends with the credential that obtained it. A push config has no expiry, and outlives rotations.
        for party, client in revision.resolver.clients_in(identity) if expires_at else ():
            if self._was_replaced(party, client):
                raise no_longer_valid(f"the credential of client {client.name} was replaced")
        principal = revision.resolver.resolve(identity, self._client_cards.card_of, expires_at)
        if principal.unknown_groups:
            self._require_unrestricted(principal, revision)
        for party in identity.actors:  # An agent acts for others only while its own card is trusted.
            name = revision.agents_by_uid[party.agent].name
            card_status = self._agent_registry.card_status(name)
            problem = f"the card of agent {name}: {card_status.problem}" if card_status.is_distrusted else None
            names = principal.lock_names | card_status.lock_names
            principal = replace(principal, lock_names=names, card_problem=principal.card_problem or problem)
        return principal

    def _was_replaced(self, party: AuthenticatedParty, client: RegisteredClient) -> bool:
        client = self._client_keys.with_keys(client)
        return bool(party.credential) and not client.has_credential(party.credential, clock.now())

    def _require_unrestricted(self, principal: Principal, revision: Revision) -> None:
        """Refuse a caller who may be in a group that a lock or a forbid rule names, even one newer than its token."""
        unknown = "the caller's identity provider sent no whole list of its groups"
        locks = (f"group:{group}" for group in sorted(principal.unknown_groups))
        self._deny_list.require_unlocked(locks, f"a group, and {unknown}")
        restricted = {
            each for each in principal.unknown_groups if fold_name(each) in restricted_groups(revision.policy)
        }
        if restricted:
            cause = (
                f"{principal.entity} may be in the group {min(restricted)}, which a rule restricts: its groups claim "
                "is missing, unreadable or cut short. If its issuer leaves out only empty lists, set omits_empty_groups"
            )
            raise invalid_token(f"Policy restricts a group, and {unknown}.", cause)

    async def _require_possession(self, token: VerifiedToken, presented: PresentedToken) -> None:
        """Refuse a bound token unless the request proves that it has the key or the certificate."""
        binding = token.binding
        if binding.certificate and binding.certificate != presented.evidence.certificate:
            raise invalid_token("The access token is bound to another TLS certificate.", "not its certificate")
        if binding.jkt and not presented.is_dpop:
            raise invalid_token("The access token is bound to a key: use the DPoP scheme.", "bound, and sent as Bearer")
        if presented.is_dpop and not binding.jkt:
            message = "The access token is bound to no key: use the Bearer scheme."
            raise invalid_token(message, "unbound, and sent as DPoP")
        if binding.jkt:
            proof = self._dpop.verify(presented.evidence, presented.token)
            if proof.jkt != binding.jkt:
                raise invalid_proof("The DPoP proof is not by the key that the access token is bound to.")
            await self._dpop.use_up(proof)
