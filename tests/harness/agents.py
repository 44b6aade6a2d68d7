import asyncio
import contextlib
import inspect
import json
import threading
import uuid
from urllib.parse import urlsplit

from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.tasks import TaskUpdater
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from a2a_gateway.cards import load_private_key, sign_card
from a2a_gateway.demo.agents import agent_app, serving, signed_card
from a2a_gateway.jose.keys import generate_pem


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
    """Echoes in a task. "chat" gets a bare message, and "ask" a request for input."""

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        if text == "chat":
            await event_queue.enqueue_event(new_text_message("hi", context_id=context.context_id))
            return
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        if text == "ask":
            await updater.requires_input(updater.new_agent_message([new_text_part("Which?")]))
            return
        await updater.add_artifact([new_text_part(f"echo: {text}")])
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class SdkAgent(_Agent):
    """Built and signed by a2a-sdk alone."""

    def make_app(self, url):
        return agent_app(signed_card("Echo", url, self.pem, "signer"), _Echo())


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
        self.card_fetches, self.open_streams = 0, 0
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
        return Starlette(routes=[Route(self.card_path, self._card), Route("/{any:path}", self._call, methods=["POST"])])

    async def _card(self, _):
        self.card_fetches += 1
        await asyncio.to_thread(self.serves_card.wait, 20)
        return self.card if isinstance(self.card, Response) else JSONResponse(self.card)

    async def _call(self, request):
        call = await request.json()
        self.calls.append(call | {"path": request.url.path})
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
