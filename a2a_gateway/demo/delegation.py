"""The delegation step: three agents, each of which calls the next on its caller's behalf."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, zip_longest
from pathlib import Path

import httpx
from a2a.helpers import get_stream_response_text, new_text_message, new_text_part
from a2a.server.agent_execution import RequestContext
from a2a.server.tasks import TaskUpdater
from a2a.types import Role, SendMessageRequest
from a2a.utils.errors import A2AError
from starlette.types import ASGIApp

from a2a_gateway.cards import load_public_keys
from a2a_gateway.client import connect
from a2a_gateway.demo.agents import DemoAgent, agent_app, serving, signed_card
from a2a_gateway.demo.process import DemoHome
from a2a_gateway.middleware import GatewayOnly

CHAIN = ("planner", "buyer", "supplier")
RULES = """\
@id("sales-and-its-agents-use-the-chain")
permit (principal, action == Action::"SendStreamingMessage", resource)
when {
  principal in [Group::"sales", Group::"chain"] &&
  resource in [Agent::"planner", Agent::"buyer", Agent::"supplier"] &&
  context.proof == "dpop"
};
""" + "".join(
    f"""
@id("{actor}-acts-for-sales")
permit (principal == Client::"{actor}", action == Action::"ActOnBehalf", resource == Agent::"{target}")
when {{ context.subject in Group::"sales" }};
"""
    for actor, target in pairwise(CHAIN)
)
_OFFERS, _OFFER_SECONDS = 300, 0.1


async def ask(home: DemoHome, agent: str, client: str, on_behalf_of: str | None = None) -> AsyncGenerator[str]:
    """Sends a message to an agent through the gateway, and yields the texts that it streams."""
    request = SendMessageRequest(message=new_text_message("Buy widgets.", role=Role.ROLE_USER))
    async with connect(
        home.url, agent, client_id=client, secret=home.secret_of(client), on_behalf_of=on_behalf_of
    ) as sdk:
        async for event in sdk.send_message(request):
            if text := get_stream_response_text(event):
                yield text


@dataclass
class _ChainAgent(DemoAgent):
    """An agent that relays the next agent's offers. The last agent streams offers until it is cut off."""

    home: DemoHome
    name: str
    next_agent: str | None

    async def respond(self, context: RequestContext, updater: TaskUpdater) -> None:
        received = context.call_context.state["headers"]["authorization"].removeprefix("Bearer ")
        offers = ask(self.home, self.next_agent, self.name, received) if self.next_agent else _offers()
        with suppress(A2AError):  # The lock ends each call in the chain.
            async with aclosing(offers):
                async for offer in offers:
                    await updater.add_artifact([new_text_part(offer)])


async def _offers() -> AsyncGenerator[str]:
    for number in range(1, _OFFERS):
        yield f"Offer {number}: 11 EUR."
        await asyncio.sleep(_OFFER_SECONDS)


def admit_chain(home: DemoHome, stack: ExitStack, private_pem: bytes, kid: str, signer_keys: Path) -> None:
    """Starts the chain's agents, which accept only the gateway's calls, and registers them."""
    keys = load_public_keys(httpx.get(f"{home.url}/.well-known/jwks.json", trust_env=False).content)

    def make_app(name: str, next_agent: str | None, url: str) -> ASGIApp:
        app = agent_app(signed_card(name.title(), url, private_pem, kid), _ChainAgent(home, name, next_agent))
        return GatewayOnly(app, gateway=home.url, agent=name, keys=keys)

    for name, next_agent in zip_longest(CHAIN, CHAIN[1:]):
        url = stack.enter_context(serving(partial(make_app, name, next_agent)))
        home.run("agent", "add", name, url, "--keys", str(signer_keys), *(["--client", name] if next_agent else []))
