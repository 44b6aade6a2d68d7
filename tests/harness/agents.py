import asyncio
import contextlib
import inspect
import json
import threading
import uuid
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCard, TaskState
from a2a.utils.signing import create_agent_card_signer
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from a2a_gateway.cards import load_private_key, sign_card
from a2a_gateway.demo.agents import serving
from a2a_gateway.jose.keys import generate_pem

EVERY_CAPABILITY = {"streaming": True, "pushNotifications": True, "extendedAgentCard": True}
NO_POOL = httpx.Limits(max_keepalive_connections=0)  # So that nothing is left open when an agent stops.


class _Agent:
    def __init__(self):
        self.pem = generate_pem()
        self.key = load_private_key(self.pem, kid="signer")
        self.public_jwk = json.dumps(self.key.public.as_jwk())
        self.url, self._running = None, contextlib.ExitStack()

    def start(self):
        self.url = self._running.enter_context(serving(self.make_app, urlsplit(self.url).port if self.url else 0))
        return self

    def stop(self):
        self._running.close()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class _Echo(AgentExecutor):
    """Echoes in a task. "chat" gets a bare message, "ask" a request for input, and "mirror" its own parts.

    "wait" works until "go" is sent in the same context. "chunks" sends an artifact in chunks and replaces another,
    "story" also reports on each step, and "crash" raises an error.
    """

    def __init__(self):
        self._released = set()

    async def execute(self, context, event_queue):
        text = context.get_user_input().partition("\n")[0]
        if text in ("chat", "go"):
            self._released.add(context.context_id)
            await event_queue.enqueue_event(new_text_message("hi", context_id=context.context_id))
            return
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        if text == "ask":
            await updater.requires_input(updater.new_agent_message([new_text_part("Which?")]))
            return
        for _ in range(400 * (text == "wait")):
            await asyncio.sleep(0.05)
            if context.context_id in self._released:
                break
            await updater.start_work()
        if text == "crash":
            raise RuntimeError(text)
        for number in range(3 * (text in ("chunks", "story"))):
            words, note = [new_text_part(f"part {number}")], {"step": number} if text == "story" else None
            await updater.add_artifact(words, "long", "Long", metadata=note, append=number > 0)
            await updater.add_artifact(words, "draft")
            said = updater.new_agent_message(words) if note else None
            await updater.update_status(TaskState.TASK_STATE_WORKING, said, metadata={"last": number, str(number): 1})
        if text == "mirror":
            await updater.add_artifact(list(context.message.parts), metadata=MessageToDict(context.message.metadata))
        else:
            await updater.add_artifact([new_text_part(f"echo: {text}")])
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class SdkAgent(_Agent):
    """Built and signed by a2a-sdk alone. It speaks one binding in one version, and nothing else."""

    def __init__(self, binding="JSONRPC", version="1.0", wrap=lambda app: app, *, streams=True):
        super().__init__()
        self.binding, self.version, self.wrap, self.streams = binding, version, wrap, streams

    def make_handler(self, url):
        sign = create_agent_card_signer(self.pem, {"kid": "signer", "alg": "ES256", "typ": "JOSE", "jku": None})
        cards = full_cards(url, self.binding, self.version, streams=self.streams)
        card, extended = (sign(ParseDict(each, AgentCard())) for each in cards)
        configs, self.http = InMemoryPushNotificationConfigStore(), httpx.AsyncClient(trust_env=False, limits=NO_POOL)
        return card, DefaultRequestHandler(
            _Echo(),
            InMemoryTaskStore(),
            card,
            push_config_store=configs,
            push_sender=BasePushNotificationSender(self.http, configs),
            extended_agent_card=extended,
        )

    def make_app(self, url):
        card, handler = self.make_handler(url)
        legacy = {"enable_v0_3_compat": self.version == "0.3"}
        is_rpc = self.binding == "JSONRPC"
        routes = create_jsonrpc_routes(handler, "/", **legacy) if is_rpc else create_rest_routes(handler, **legacy)
        return self.wrap(Starlette(routes=[*create_agent_card_routes(card), *routes]))


def full_cards(url, binding, version, *, streams=True):
    """A public card with every capability, and an extended one with another skill."""
    interface = {"url": url, "protocolBinding": binding, "protocolVersion": version}
    card = plain_card(
        name="Echo", supportedInterfaces=[interface], capabilities=EVERY_CAPABILITY | {"streaming": streams}
    )
    return card, card | {"skills": [*card["skills"], card["skills"][0] | {"id": "private"}]}


class Webhook:
    """A caller's receiver, which notes what it is sent."""

    def __init__(self):
        self.posts, self.answer, self._running = [], lambda: Response(), contextlib.ExitStack()

    def __enter__(self):
        app = Starlette(routes=[Route("/{any:path}", self._receive, methods=["POST", "GET"])])
        self.url = self._running.enter_context(serving(lambda _: app))
        return self

    def __exit__(self, *_):
        self._running.close()

    def at(self, path):
        return [post for post in self.posts if post.path == f"/{path}"]

    async def _receive(self, request):
        response = self.answer()
        body = json.loads(await request.body() or b"null")
        self.posts.append(
            SimpleNamespace(path=request.url.path, headers=request.headers, body=body, status=response.status_code)
        )
        return response


def task(state="TASK_STATE_COMPLETED", **fields):
    return {"id": str(uuid.uuid4()), "contextId": str(uuid.uuid4()), "status": {"state": state}} | fields


def plain_card(url="https://agent.example/a2a", **fields):
    return {
        "name": "Scripted",
        "description": "Does as the test says.",
        "version": "1.0.0",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": True},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "s", "name": "S", "description": "A skill.", "tags": ["t"]}],
    } | fields


def frame(call, result, end="\n\n"):
    return f"data: {json.dumps({'jsonrpc': '2.0', 'id': call['id'], 'result': result})}{end}"


class ScriptedAgent(_Agent):
    """Notes what reaches it and answers as `script` says, for what no honest agent would do."""

    def __init__(self, card_path="/.well-known/agent-card.json"):
        super().__init__()
        self.card_path, self.card = card_path, None
        self.card_fetches, self.unchanged_fetches, self.open_streams = 0, 0, 0
        self.serves_card = threading.Event()
        self.serves_card.set()
        self.reset()

    def reset(self):
        self.calls, self.headers = [], []
        self.script = lambda call: {"task": task()}

    def publish(self, **fields):
        self.card = sign_card(plain_card(self.url, **fields), self.key)

    def make_app(self, url):
        self.card = self.card or sign_card(plain_card(url), self.key)
        return Starlette(
            routes=[
                Route(self.card_path, self._card),
                Route("/{any:path}", self._call, methods=["POST", "GET", "DELETE"]),
            ]
        )

    async def _card(self, request):
        self.card_fetches += 1
        await asyncio.to_thread(self.serves_card.wait, 20)
        if isinstance(self.card, Response):
            return self.card
        etag = f'"{hash(json.dumps(self.card))}"'
        if request.headers.get("If-None-Match") == etag:
            self.unchanged_fetches += 1
            return Response(status_code=304)
        return JSONResponse(self.card, headers={"ETag": etag})

    async def _call(self, request):
        call = json.loads(await request.body() or b"{}")
        self.calls.append(call | {"path": request.scope["raw_path"].decode(), "query": request.url.query})
        self.headers.append(request.headers)
        answer = self.script(call)
        if inspect.isawaitable(answer):
            answer = await answer
        if inspect.isasyncgen(answer):
            return StreamingResponse(self._counted(answer), media_type="text/event-stream")
        if isinstance(answer, Response):
            return answer
        return JSONResponse({"jsonrpc": "2.0", "id": call["id"], "result": answer})

    async def _counted(self, chunks):
        self.open_streams += 1
        try:
            async for chunk in chunks:
                yield chunk
        finally:
            self.open_streams -= 1


async def working_for_ever(call):
    yield frame(call, {"task": task("TASK_STATE_WORKING")})
    await asyncio.sleep(60)
