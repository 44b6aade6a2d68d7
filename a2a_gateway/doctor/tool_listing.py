"""Asking a tool server for its tools as the gateway would, without the gateway."""

import asyncio
import time

from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import read_key_rotation
from a2a_gateway.config.settings import Settings
from a2a_gateway.config.trust import TrustConfig
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.net.http import new_session
from a2a_gateway.upstream.mcp.client import ToolCaller
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer, ToolDefinition, read_tools
from a2a_gateway.upstream.mcp.process_pool import StdioProcessPool
from a2a_gateway.upstream.mcp.registry import client_for
from a2a_gateway.upstream.mcp.sandbox.protected import CredentialFiles
from a2a_gateway.upstream.mcp.sandbox.sandbox import ProcessSandbox

_FETCHES_IN_A_ROW = 3  # As many as the gateway waits for when it lists a server's tools.


def sandbox_of(home: Home, settings: Settings, trust: TrustConfig) -> ProcessSandbox:
    upstreams = [*trust.agents.values(), *trust.tools.values()]
    return ProcessSandbox(home.root, CredentialFiles.of(settings.tls, upstreams, trust.issuers.values()))


async def tools_of(
    server: RegisteredToolServer, home: Home, settings: Settings, trust: TrustConfig
) -> list[ToolDefinition]:
    """Raises Refusal or TimeoutError."""
    limits = settings.limits
    tokens = UpstreamTokenMinter(
        settings.public_url, read_key_rotation(home, "upstream"), limits.upstream_token_seconds, ""
    )
    caller = ToolCaller("", lambda: tokens.mint_for_tools(None, server.name, "", time.time()))
    async with new_session(limits) as session:
        pool = StdioProcessPool(sandbox_of(home, settings, trust), limits)
        client = client_for(server, home.root, session, pool, limits)
        try:
            async with asyncio.timeout(_FETCHES_IN_A_ROW * limits.connect_seconds):
                listed = await client.list_tools(caller)
        finally:
            await client.close()
    return list(read_tools(server, listed, {}, client.hosts, limits).values())
