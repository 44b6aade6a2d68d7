"""Listing a tool server's tools as the gateway would, without the gateway."""

import asyncio
import shutil
import time

from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import read_key_rotation
from a2a_gateway.config.settings import Settings
from a2a_gateway.config.trust import TrustConfig
from a2a_gateway.errors import GatewayError, Refusal
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.net.http import new_session
from a2a_gateway.upstream.mcp.client import ToolCaller
from a2a_gateway.upstream.mcp.definitions import PinnedDefinition, RegisteredToolServer
from a2a_gateway.upstream.mcp.listing import list_prompts_and_instructions, list_tools
from a2a_gateway.upstream.mcp.process_pool import NO_CALLER, StdioProcessPool
from a2a_gateway.upstream.mcp.registry import client_for
from a2a_gateway.upstream.mcp.sandbox.protected_files import ProtectedSecretFiles
from a2a_gateway.upstream.mcp.sandbox.sandbox import ProcessSandbox, SandboxError


def sandbox_of(home: Home, settings: Settings, trust: TrustConfig) -> ProcessSandbox:
    upstreams = [*trust.agents.values(), *trust.tools.values()]
    return ProcessSandbox(home.root, ProtectedSecretFiles.of(settings, upstreams, trust.issuers.values()))


async def tools_of(
    server: RegisteredToolServer, home: Home, settings: Settings, trust: TrustConfig
) -> list[PinnedDefinition]:
    """Returns the server's tools, prompts and instructions. Raises Refusal or TimeoutError."""
    limits = settings.limits
    keys = read_key_rotation(home, "upstream")
    tokens = UpstreamTokenMinter(settings.public_url, keys, limits.upstream_token_seconds, "")
    caller = ToolCaller("", lambda: tokens.mint_for_tools(None, server.name, "", time.time()))
    async with new_session(limits, settings.proxy_for(home.root)) as session:
        pool = StdioProcessPool(sandbox_of(home, settings, trust), limits)
        client = client_for(server, home.root, session, pool, limits)
        try:
            tools = await list_tools(server, client, caller, {}, limits)
            others = await list_prompts_and_instructions(server, client, caller, {}, limits)
        finally:
            await client.close()
    return [*tools.values(), *others.values()]


def check_new_server(
    server: RegisteredToolServer, home: Home, trust: TrustConfig, *, offline: bool
) -> list[PinnedDefinition]:
    """Checks a new server's sandbox, and returns its definitions unless `offline` is set."""
    settings = home.read_settings()
    sandbox = sandbox_of(home, settings, trust)
    try:
        if server.entry.command:
            sandbox.check(server.entry)
        return [] if offline else asyncio.run(tools_of(server, home, settings, trust))
    except SandboxError as error:
        raise GatewayError(f"{server.name} was not added: {error}") from None
    except (Refusal, TimeoutError) as error:
        shutil.rmtree(sandbox.folder_of(server.name, server.entry, NO_CALLER), ignore_errors=True)
        cause = error.cause if isinstance(error, Refusal) else "it timed out"
        hint = "To add one that is not up yet, pass --offline."
        raise GatewayError(f"{server.name} was not added: {cause}\n{hint}") from None
