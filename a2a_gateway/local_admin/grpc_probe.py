"""Connecting to an agent's gRPC server as the gateway would, without the gateway."""

import asyncio
from pathlib import Path

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.outbound_proxy import OutboundProxy
from a2a_gateway.config.trust import AgentEntry
from a2a_gateway.net.http import HttpClient
from a2a_gateway.net.http2 import describe_socket_error, exchange_prefaces
from a2a_gateway.upstream.credentials import CredentialError, UpstreamCredentials


async def grpc_problem(
    url: str, entry: AgentEntry, home: Path, limits: Limits, proxy: OutboundProxy | None
) -> str | None:
    """Returns why the server cannot be reached, or None if it can. No call is made."""
    try:
        async with asyncio.timeout(limits.connect_seconds), HttpClient(limits, proxy) as session:
            await exchange_prefaces(url, UpstreamCredentials(entry, home, session, limits).tls_for_grpc(url), proxy)
    except CredentialError as error:
        return str(error)
    except OSError as error:
        return describe_socket_error(error)
    return None
