"""Asking a tool server for its tools as the gateway would, without the gateway."""

import asyncio
import time

from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import read_generations
from a2a_gateway.config.settings import Settings
from a2a_gateway.config.trust import Trust
from a2a_gateway.identity.upstream_tokens import UpstreamTokens
from a2a_gateway.upstream.http import new_session
from a2a_gateway.upstream.sandbox.protected import NamedFiles
from a2a_gateway.upstream.sandbox.sandbox import Sandbox
from a2a_gateway.upstream.tools.client import Caller
from a2a_gateway.upstream.tools.definitions import Tool, ToolServer, read_tools
from a2a_gateway.upstream.tools.pool import ProgramPool
from a2a_gateway.upstream.tools.servers import client_for

_FETCHES_IN_A_ROW = 3  # As many as the gateway waits for when it lists a server's tools.


def sandbox_of(home: Home, settings: Settings, trust: Trust) -> Sandbox:
    upstreams = [*trust.agents.values(), *trust.tools.values()]
    return Sandbox(home.root, NamedFiles.of(settings.tls, upstreams, trust.issuers.values()))


async def tools_of(server: ToolServer, home: Home, settings: Settings, trust: Trust) -> list[Tool]:
    """Raises Refusal or TimeoutError."""
    limits = settings.limits
    tokens = UpstreamTokens(settings.public_url, read_generations(home, "upstream"), limits.upstream_token_seconds, "")
    caller = Caller("", lambda: tokens.mint_for_tools(None, server.name, "", time.time()))
    async with new_session(limits) as session:
        pool = ProgramPool(sandbox_of(home, settings, trust), limits)
        client = client_for(server, home.root, session, pool, limits)
        try:
            async with asyncio.timeout(_FETCHES_IN_A_ROW * limits.connect_seconds):
                listed = await client.list_tools(caller)
        finally:
            await client.close()
    return list(read_tools(server, listed, {}, client.hosts, limits).values())
