"""`connect`, which opens a stock a2a-sdk client for one agent behind the gateway."""

import dataclasses
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

import httpx
from pydantic import BaseModel, ValidationError

from a2a_gateway._lib.text import quoted
from a2a_gateway.cards import CardError, PrivateKey, PublicKey, load_public_keys, verify_card
from a2a_gateway.cards.document import Card
from a2a_gateway.cards.publish import agent_url
from a2a_gateway.cards.schema import known_fields
from a2a_gateway.client.auth import GatewayAuth
from a2a_gateway.config.fields import checked_name
from a2a_gateway.jose.keys import keys_for
from a2a_gateway.protocol.bindings import GRPC

if TYPE_CHECKING:
    from a2a.client import Client, ClientConfig

_TIMEOUT = httpx.Timeout(30, read=3600)  # The gateway bounds an agent's silence, and a call that does not stream waits.


@asynccontextmanager
async def connect(
    gateway: str,
    agent: str,
    *,
    client_id: str,
    secret: str | None = None,
    key: PrivateKey | None = None,
    scope: str | None = None,
    on_behalf_of: str | None = None,
    dpop: bool = True,
    card_keys: Sequence[PublicKey] | None = None,
    tls: ssl.SSLContext | None = None,
    config: "ClientConfig | None" = None,
) -> AsyncIterator["Client"]:
    """Open a client for `agent` at the gateway whose public URL is `gateway`, from whichever a2a-sdk is installed.

    The agent's card must be signed by one of `card_keys`: by default, a key in the gateway's JWKS. The credentials are
    as for GatewayAuth. Raises CardError, and the client's calls can also raise LoginError.
    """
    auth = GatewayAuth(
        gateway,
        client_id=client_id,
        secret=secret,
        key=key,
        agent=checked_name(agent),
        scope=scope,
        on_behalf_of=on_behalf_of,
        dpop=dpop,
    )
    is_encrypted = auth.gateway.startswith("https:")  # Otherwise it is on loopback, and no proxy may see the secret.
    tls = tls or httpx.create_ssl_context(trust_env=is_encrypted)
    async with httpx.AsyncClient(auth=auth, verify=tls, timeout=_TIMEOUT, trust_env=is_encrypted) as http:
        await http.get(f"{auth.gateway}/.well-known/oauth-authorization-server")  # For its DPoP nonce.
        if card_keys is None:
            card_keys = load_public_keys(await _fetch(http, f"{auth.gateway}/.well-known/jwks.json"))
        url = agent_url(auth.gateway, agent)
        served = await _fetch(http, f"{url}.well-known/agent-card.json")
        card = verify_card(served, keys_for("card", card_keys)).card
        # The same key signs every agent's card.
        interfaces = known_fields(card).get("supportedInterfaces", [])
        tenants = {each.get("tenant") for each in interfaces if each.get("protocolBinding") == GRPC}
        urls = {each.get("url") for each in interfaces if each.get("protocolBinding") != GRPC}
        if urls != {url} or tenants - {agent}:
            raise CardError(f"the card is not that of {url}; is that the gateway's public URL?")
        bindings = set(getattr(config, "supported_protocol_bindings", ()))
        if bindings == {GRPC} and not tenants:
            raise CardError("the card lists no GRPC interface; the gateway needs grpc_port under [server]")
        async with AsyncExitStack() as channels:
            if config and GRPC in bindings:
                config = _with_grpc(config, auth, http, tls, channels)
            yield _sdk_client(card, config, http)


def _with_grpc(
    config: "ClientConfig", auth: GatewayAuth, http: httpx.AsyncClient, tls: ssl.SSLContext, channels: AsyncExitStack
) -> "ClientConfig":
    from a2a_gateway.client.grpc_channel import AuthenticatedChannel

    def open_channel(address: str) -> Any:
        given = config.grpc_channel_factory(address) if config.grpc_channel_factory else None
        channels.push_async_callback((channel := AuthenticatedChannel(address, given, auth, http, tls)).close)
        return channel

    return dataclasses.replace(config, grpc_channel_factory=open_channel)


def _sdk_client(trusted_card: Card, config: "ClientConfig | None", http: httpx.AsyncClient) -> "Client":
    # Imported late: the SDK is slow to load, and GatewayAuth does not need it.
    from a2a.client import ClientConfig, ClientFactory, card_resolver
    from a2a.types import AgentCard

    if issubclass(AgentCard, BaseModel):  # a2a-sdk 0.3. In 1.x, the card is a protobuf message.
        try:
            card = AgentCard.model_validate(trusted_card)  # type: ignore[attr-defined]
        except ValidationError:
            raise CardError("the card was changed after signing, and its A2A 0.3 fields no longer verify") from None
    else:
        card = card_resolver.parse_agent_card(known_fields(trusted_card))
    return ClientFactory(dataclasses.replace(config or ClientConfig(), httpx_client=http)).create(card)


async def _fetch(http: httpx.AsyncClient, url: str) -> bytes:
    response = await http.get(url)
    if not response.is_success:
        raise CardError(f"{url} answered HTTP {response.status_code}: {quoted(response.text, 400)}")
    return response.content
