"""Listing a tool server's tools as the gateway would, without the gateway."""

import asyncio
import shutil
import time
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import read_key_rotation
from a2a_gateway.config.settings import Settings
from a2a_gateway.config.trust import ToolServerEntry, TrustConfig
from a2a_gateway.errors import GatewayError, Refusal
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.net.http import HttpClient
from a2a_gateway.protocol.mcp import MODERN
from a2a_gateway.upstream.accounts.discovery import discover
from a2a_gateway.upstream.accounts.http import AccountHttp
from a2a_gateway.upstream.accounts.oauth_client import known_client
from a2a_gateway.upstream.credentials import CredentialError
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.definitions import PinnedDefinition, RegisteredToolServer
from a2a_gateway.upstream.mcp.errors import NotDelivered
from a2a_gateway.upstream.mcp.listing import list_prompts_and_instructions, list_tools
from a2a_gateway.upstream.mcp.process_pool import NO_CALLER, PooledMcpClient, StdioProcessPool
from a2a_gateway.upstream.mcp.registry import client_for
from a2a_gateway.upstream.mcp.sandbox.protected_files import ProtectedSecretFiles
from a2a_gateway.upstream.mcp.sandbox.sandbox import ProcessSandbox, SandboxError

ONLY_THE_GATEWAY_LISTS = "only the running gateway has the account that lists its tools"


def sandbox_of(home: Home, settings: Settings, trust: TrustConfig) -> ProcessSandbox:
    upstreams = [*trust.agents.values(), *trust.tools.values()]
    return ProcessSandbox(home.root, ProtectedSecretFiles.of(settings, upstreams, trust.issuers.values()))


async def tools_of(
    server: RegisteredToolServer, home: Home, settings: Settings, trust: TrustConfig
) -> list[PinnedDefinition]:
    """Returns the server's tools, prompts and instructions. Raises Refusal or TimeoutError."""
    if server.entry.accounts:
        raise NotDelivered(ONLY_THE_GATEWAY_LISTS)
    limits = settings.limits
    keys = read_key_rotation(home, "upstream")
    tokens = UpstreamTokenMinter(settings.public_url, keys, limits.upstream_token_seconds, "")
    caller = ToolCaller("", lambda: tokens.mint_for_tools(None, server.name, "", time.time()))
    async with HttpClient(limits, settings.proxy_for(home.root)) as session:
        pool = StdioProcessPool(sandbox_of(home, settings, trust), limits)
        client = client_for(server, home.root, session, pool, limits)
        try:
            tools = await list_tools(server, client, caller, {}, limits)
            others = await list_prompts_and_instructions(server, client, caller, {}, limits)
        except (Refusal, TimeoutError) as error:
            await client.close()
            if isinstance(client, PooledMcpClient) and (lines := client.listing_stderr.last_lines):
                error.add_note("\n    ".join(["The end of its stderr:", *lines]))
            raise
        finally:
            await client.close()
    return [*tools.values(), *others.values()]


def check_new_server(
    server: RegisteredToolServer, home: Home, trust: TrustConfig, *, offline: bool
) -> tuple[list[PinnedDefinition], dict[str, Any]]:
    """Checks a new server's sandbox. Unless `offline` is set, returns its definitions and the settings it needs."""
    settings = home.read_settings()
    sandbox = sandbox_of(home, settings, trust)
    try:
        if server.entry.command:
            sandbox.check(server.entry)
        return (
            ([], {})
            if offline or server.entry.accounts
            else asyncio.run(_tools_with_any_settings(server, home, settings, trust))
        )
    except SandboxError as error:
        raise GatewayError(f"{server.name} was not added: {error}") from None
    except (Refusal, TimeoutError) as error:
        shutil.rmtree(sandbox.folder_of(server.name, server.entry, NO_CALLER), ignore_errors=True)
        cause = error.cause if isinstance(error, Refusal) else "it timed out"
        hint = "To add one that is not up yet, pass --offline."
        if isinstance(error, NotDelivered) and error.status in (401, 403):
            hint = "Check its credentials: see --header and --token-url, or let it accept the gateway's token."
            if not server.entry.secrets and _names_an_authorization_server(server.entry, home, settings):
                hint = "It wants an OAuth login. To have each person connect their own account, pass --accounts."
        lines = [f"{server.name} was not added: {cause}", *getattr(error, "__notes__", ()), hint]
        raise GatewayError("\n".join(lines)) from None


def find_issuer(name: str, entry: ToolServerEntry, home: Home, *, has_client: bool) -> str:
    """Returns the authorization server of a new server that takes accounts, if the gateway can be a client of it."""
    settings = home.read_settings()
    http = AccountHttp(entry, home.root, settings.limits, settings.proxy_for(home.root))
    try:
        metadata = asyncio.run(discover(http)).metadata
        if not has_client:
            known_client(http, metadata, settings.public_url, name)
    except CredentialError as error:
        hint = "\nIf its authorization server is in your own network, pass --private-network."
        raise GatewayError(f"{name} was not added: {error}{hint if 'its address' in str(error) else ''}") from None
    return metadata.issuer


def _names_an_authorization_server(entry: ToolServerEntry, home: Home, settings: Settings) -> bool:
    try:
        asyncio.run(discover(AccountHttp(entry, home.root, settings.limits, settings.proxy_for(home.root))))
    except CredentialError:
        return False
    return True


async def _tools_with_any_settings(
    server: RegisteredToolServer, home: Home, settings: Settings, trust: TrustConfig
) -> tuple[list[PinnedDefinition], dict[str, Any]]:
    """Lists a server's definitions, and changes a setting whenever the server's refusal points to one."""
    changed: dict[str, Any] = {}
    refusals: list[Refusal] = []
    while True:
        entry = server.entry.model_copy(update=changed)
        try:
            return await tools_of(replace(server, entry=entry), home, settings, trust), changed
        except Refusal as refusal:
            refusals.append(refusal)
            change = _setting_for(refusal, entry) if isinstance(refusal, NotDelivered) else {}
            if not change.keys() - changed.keys():
                # A server that has no event stream either is best described by its answer to the usual transport.
                is_guess = "transport" in changed and isinstance(refusal, NotDelivered) and refusal.status != 401
                raise (refusals[list(changed).index("transport")] if is_guess else refusal) from None
            changed |= change


def _setting_for(refusal: NotDelivered, entry: ToolServerEntry) -> dict[str, Any]:
    url = entry.url or ""
    other_slash = url.removesuffix("/") if url.endswith("/") else f"{url}/"
    if refusal.location and refusal.location in (other_slash, urlsplit(other_slash).path):
        return {"url": other_slash}
    if refusal.status in (401, 403) and not entry.secrets and entry.send_token:
        return {"send_token": False}
    is_open = "transport" not in entry.model_fields_set and entry.protocol_version != MODERN
    return {"transport": "sse"} if refusal.status in (400, 404, 405) and is_open else {}
