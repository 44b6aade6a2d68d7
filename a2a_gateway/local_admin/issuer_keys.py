"""Fetching an issuer's keys as the gateway would, without the gateway."""

from collections.abc import Sequence

from a2a_gateway.config.home import Home
from a2a_gateway.config.trust_callers import IssuerEntry
from a2a_gateway.errors import GatewayError
from a2a_gateway.identity.federation import FederatedIssuer
from a2a_gateway.jose.keys import PublicKey
from a2a_gateway.net.http import HttpClient
from a2a_gateway.upstream.identity_providers import IdentityProvider
from a2a_gateway.upstream.refresh import BackgroundTasks


async def fetch_issuer(issuer: FederatedIssuer, home: Home) -> IdentityProvider:
    """Returns the issuer's provider after one fetch, with its keys or its problem."""
    settings = home.read_settings()
    async with HttpClient(settings.limits, settings.proxy_for(home.root)) as session:
        provider = IdentityProvider(issuer, home.root, session, settings.limits, BackgroundTasks())
        await provider.fetch()
    return provider


def algorithms_to_pin(entry: IssuerEntry, keys: Sequence[PublicKey]) -> list[str] | None:
    """Returns the algorithms for an entry whose default fits none of the keys, or None if the entry needs no change.

    Raises GatewayError if no key could verify a token.
    """
    if any(set(key.algorithms) & set(entry.accepted_algorithms) for key in keys):
        return None
    if not keys or "algorithms" in entry.model_fields_set or entry.is_spiffe:
        fitting = " or ".join(entry.accepted_algorithms)
        raise GatewayError(f"none of its keys is current and for {fitting}; see --algorithm")
    return sorted({key.algorithms[0] for key in keys})
