"""An echo agent with each safeguard that a2a-sdk offers. It runs in the SDK's own environment.

The SDK leaves authentication to Starlette's middleware, and its stores keep each authenticated user's tasks apart.
"""

import json
import os
import secrets
from pathlib import Path

import httpx
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCard
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.push_url_validator import validate_push_notification_url
from a2a.utils.signing import create_agent_card_signer
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, AuthenticationError, SimpleUser
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.responses import JSONResponse

SETTINGS = json.loads(Path(os.environ["SETTINGS"]).read_text())


class EchoExecutor(AgentExecutor):
    async def execute(self, context, event_queue):
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.add_artifact([new_text_part(f"echo: {context.get_user_input()}")])
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class BearerKeys(AuthenticationBackend):
    async def authenticate(self, conn):
        if conn.scope["path"] == AGENT_CARD_WELL_KNOWN_PATH:
            return None
        given = ", ".join(conn.headers.getlist("authorization")).encode()
        for user, key in SETTINGS["keys"].items():
            if secrets.compare_digest(given, f"Bearer {key}".encode()):
                return AuthCredentials(["authenticated"]), SimpleUser(user)
        raise AuthenticationError


def challenge(*_):
    return JSONResponse({"error": "a valid key is required"}, 401, {"WWW-Authenticate": "Bearer"})


sign = create_agent_card_signer(SETTINGS["signing_key"], {"kid": SETTINGS["kid"], "alg": "ES256", "typ": "JOSE"})
card, configs = sign(ParseDict(SETTINGS["card"], AgentCard())), InMemoryPushNotificationConfigStore()
screened = {"push_url_validator": validate_push_notification_url}
handler = DefaultRequestHandler(
    EchoExecutor(),
    InMemoryTaskStore(),
    card,
    push_config_store=configs,
    push_sender=BasePushNotificationSender(httpx.AsyncClient(), configs, **screened),
    extended_agent_card=card,
    validate_input_modes=True,
    **screened,
)
app = Starlette(
    routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/"), *create_rest_routes(handler)],
    middleware=[Middleware(AuthenticationMiddleware, backend=BearerKeys(), on_error=challenge)],
)
