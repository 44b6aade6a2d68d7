"""Listing asks a server for the definitions that are pinned: its tools, its prompts and its instructions."""

import asyncio
from collections.abc import Mapping

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.client import McpClient
from a2a_gateway.upstream.mcp.definitions import (
    UNLISTED_PROMPTS,
    PinnedDefinition,
    RegisteredToolServer,
    ToolDefinition,
    read_tools,
)
from a2a_gateway.upstream.mcp.process_pool import PooledMcpClient
from a2a_gateway.upstream.mcp.prompt_definitions import read_instructions, read_prompts

_SEQUENTIAL_FETCHES = 3  # The probe, the handshake and the list may each take connect_seconds.


async def list_tools(
    server: RegisteredToolServer,
    client: McpClient | PooledMcpClient,
    gateway: ToolCaller,
    earlier: Mapping[str, ToolDefinition],
    limits: Limits,
) -> dict[str, ToolDefinition]:
    """Return the server's tools by name. Raises Refusal or TimeoutError.

    A server is asked even if it declares no tools, since some have tools all the same.
    """
    try:
        async with asyncio.timeout(_SEQUENTIAL_FETCHES * limits.connect_seconds):
            listed = await client.list_tools(gateway)
    except Refusal as refusal:
        declared = client.description.capabilities.keys() & {"tools", "prompts", "resources"}
        if refusal.reason is not Reason.UPSTREAM_ERROR or not declared or "tools" in declared:
            raise
        listed = []
    return await asyncio.to_thread(read_tools, server, listed, earlier, client.hosts, limits)


async def list_prompts_and_instructions(
    server: RegisteredToolServer,
    client: McpClient | PooledMcpClient,
    gateway: ToolCaller,
    earlier: Mapping[str, PinnedDefinition],
    limits: Limits,
) -> dict[str, PinnedDefinition]:
    """Return the server's instructions, and its prompts if its entry serves them.

    A failure is returned as one refused definition, and is not raised, so that the server's tools stay in service.
    """
    text, listed, problem = None, [], None
    try:
        async with asyncio.timeout(2 * limits.connect_seconds):
            description = await client.describe(gateway)
            text = description.instructions
            if server.entry.prompts and "prompts" in description.capabilities:
                listed = await client.list_all(gateway, "prompts/list", "prompts")
    except TimeoutError:
        problem = "it timed out"
    except Refusal as refusal:
        problem = refusal.cause or refusal.message
    found = await asyncio.to_thread(read_prompts, server, listed, earlier, client.hosts, limits)
    if text:
        found.append(await asyncio.to_thread(read_instructions, server, text, earlier, client.hosts, limits))
    if problem and server.entry.prompts:
        found.append(PinnedDefinition(UNLISTED_PROMPTS, problem=f"its prompts could not be listed: {problem}"))
    return {each.name: each for each in found}
