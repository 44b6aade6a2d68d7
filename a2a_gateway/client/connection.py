"""`connect`, which opens a stock a2a-sdk client for one agent behind the gateway."""

import dataclasses
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import httpx
from google.protobuf.json_format import ParseDict

from a2a_gateway._lib.text import quoted
from a2a_gateway.cards import CardError, PrivateKey, PublicKey, load_public_keys, verify_card
from a2a_gateway.cards.publish import agent_url
from a2a_gateway.cards.schema import known_fields
from a2a_gateway.client.auth import GatewayAuth
from a2a_gateway.config.fields import checked_name
from a2a_gateway.jose.keys import keys_for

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
    """Open a client for `agent` at the gateway whose public URL is `gateway`.

    The agent's card must be signed by one of `card_keys`: by default, a key in the gateway's JWKS. The credentials are
    as for GatewayAuth. Raises CardError, and the client's calls can also raise LoginError.
    """
    # Imported late: the command line uses this package for GatewayAuth alone.
    from a2a.client import ClientConfig, create_client
    from a2a.types import AgentCard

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
    async with httpx.AsyncClient(auth=auth, verify=tls or True, timeout=_TIMEOUT, trust_env=is_encrypted) as http:
        await http.get(f"{auth.gateway}/.well-known/oauth-authorization-server")  # For its DPoP nonce.
        if card_keys is None:
            card_keys = load_public_keys(await _fetch(http, f"{auth.gateway}/.well-known/jwks.json"))
        url = agent_url(auth.gateway, agent)
        served = await _fetch(http, f"{url}.well-known/agent-card.json")
        card = ParseDict(known_fields(verify_card(served, keys_for("card", card_keys)).card), AgentCard())
        # The same key signs every agent's card.
        if {interface.url for interface in card.supported_interfaces} != {url}:
            raise CardError(f"the card is not that of {url}; is that the gateway's public URL?")
        yield await create_client(card, dataclasses.replace(config or ClientConfig(), httpx_client=http))


async def _fetch(http: httpx.AsyncClient, url: str) -> bytes:
    response = await http.get(url)
    if not response.is_success:
        raise CardError(f"{url} answered HTTP {response.status_code}: {quoted(response.text, 400)}")
    return response.content
