"""Fetching an issuer's keys as the gateway would, without the gateway."""

from a2a_gateway.config.home import Home
from a2a_gateway.identity.federation import FederatedIssuer
from a2a_gateway.net.http import new_session
from a2a_gateway.upstream.identity_providers import IdentityProvider
from a2a_gateway.upstream.refresh import BackgroundTasks


async def issuer_problem(issuer: FederatedIssuer, home: Home) -> str | None:
    """Returns why the issuer has no usable key, or None if it has one."""
    settings = home.read_settings()
    async with new_session(settings.limits, settings.proxy_for(home.root)) as session:
        provider = IdentityProvider(issuer, home.root, session, settings.limits, BackgroundTasks())
        await provider.fetch()
    if not provider.problem and not any(set(key.algorithms) & set(issuer.entry.algorithms) for key in provider.keys):
        return f"none of its keys is current and for {' or '.join(issuer.entry.algorithms)}; see --algorithm"
    return provider.problem
