"""An agent's author's program, on a2a-sdk 0.3 and the four public modules.

`serve GATEWAY PORT KEY_FILE` runs the agent `pricing`. `call GATEWAY SECRET` calls it in three ways.
"""

import asyncio
import json
import sys
from pathlib import Path

import httpx
import uvicorn
from a2a.client import ClientConfig, ClientFactory, create_text_message_object
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCard
from a2a.utils import get_message_text, new_agent_text_message

from a2a_gateway.cards import load_private_key, load_public_keys, sign_card
from a2a_gateway.client import GatewayAuth, connect
from a2a_gateway.guard import inspect
from a2a_gateway.middleware import GatewayOnly


class Pricing(AgentExecutor):
    async def execute(self, context, event_queue):
        report = inspect("30\N{RIGHT-TO-LEFT OVERRIDE} EUR")
        answer = f"{report.content} for {context.call_context.user.user_name}, less {report.findings[0].kind}"
        await event_queue.enqueue_event(new_agent_text_message(answer))

    async def cancel(self, context, event_queue):
        """It makes no task."""


def serve(gateway, port, key_file):
    card = {
        **{"name": "Pricing", "description": "Prices.", "version": "1", "url": f"http://127.0.0.1:{port}/"},
        **{"capabilities": {"streaming": True}, "skills": [], "defaultInputModes": [], "defaultOutputModes": []},
    }
    served = AgentCard.model_validate(card).model_dump(mode="json", exclude_none=True)
    signed = AgentCard.model_validate(sign_card(served, load_private_key(Path(key_file).read_bytes())))
    app = A2AStarletteApplication(signed, DefaultRequestHandler(Pricing(), InMemoryTaskStore())).build()
    keys = load_public_keys(httpx.get(f"{gateway}/.well-known/jwks.json", trust_env=False).content)
    uvicorn.run(GatewayOnly(app, gateway=gateway, agent="pricing", keys=keys), port=int(port), log_level="error")


async def ask(client):
    [answer] = [event async for event in client.send_message(create_text_message_object(content="A widget?"))]
    return get_message_text(answer)


async def call(gateway, secret):
    answers = []
    for config in (None, ClientConfig(streaming=False, supported_transports=["HTTP+JSON"])):
        async with connect(gateway, "pricing", client_id="bot", secret=secret, config=config) as client:
            answers.append(await ask(client))
    async with httpx.AsyncClient(auth=GatewayAuth(gateway, client_id="bot", secret=secret), trust_env=False) as http:
        answers.append(
            await ask(await ClientFactory.connect(f"{gateway}/agents/pricing/", ClientConfig(httpx_client=http)))
        )
    print(json.dumps(answers))


if sys.argv[1] == "serve":
    serve(*sys.argv[2:])
else:
    asyncio.run(call(*sys.argv[2:]))
