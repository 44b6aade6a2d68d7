"""An agent made with the 0.3 SDK alone. It behaves as the harness's SdkAgent does.

Arguments: its binding, its port, its signing key's file and its interface's URL. With NO_STREAMING set, it does not
stream.
"""

import asyncio
import os
import sys
from pathlib import Path

import grpc
import httpx
import uvicorn
from a2a.grpc import a2a_pb2_grpc
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCapabilities, AgentCard, AgentSkill, Part, TaskState, TextPart
from a2a.utils import new_agent_text_message, new_task
from a2a.utils.signing import create_agent_card_signer

binding, port, key_file, url = sys.argv[1:]
released = set()


def text_parts(text):
    return [Part(root=TextPart(text=text))]


class Echo(AgentExecutor):
    async def execute(self, context, event_queue):
        text = context.get_user_input().partition("\n")[0]
        if text in ("chat", "go"):
            released.add(context.context_id)
            await event_queue.enqueue_event(new_agent_text_message("hi", context.context_id))
            return
        if context.current_task is None:
            await event_queue.enqueue_event(new_task(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        if text == "ask":
            await updater.requires_input(updater.new_agent_message(text_parts("Which?")), final=True)
            return
        for _ in range(400 * (text == "wait")):
            await asyncio.sleep(0.05)
            if context.context_id in released:
                break
            await updater.start_work()
        for number in range(3 * (text in ("chunks", "story"))):
            words, note = text_parts(f"part {number}"), {"step": number} if text == "story" else None
            await updater.add_artifact(words, "long", "Long", metadata=note, append=number > 0)
            await updater.add_artifact(words, "draft")
            said = updater.new_agent_message(words) if note else None
            await updater.update_status(TaskState.working, said, metadata={"last": number, str(number): 1})
        if text == "mirror":
            await updater.add_artifact(context.message.parts, metadata=context.message.metadata)
        else:
            await updater.add_artifact(text_parts(f"echo: {text}"))
        if text == "wait":  # At the final event, this SDK drops whatever a subscriber has not yet read.
            await asyncio.sleep(0.3)
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def signed_card(*skills):
    card = AgentCard(
        name="Echo",
        description="Echoes.",
        version="1.0.0",
        url=url,
        preferred_transport=binding,
        capabilities=AgentCapabilities(streaming="NO_STREAMING" not in os.environ, push_notifications=True),
        supports_authenticated_extended_card=True,
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id=skill, name="S", description="A skill.", tags=["t"]) for skill in skills],
    )
    return create_agent_card_signer(Path(key_file).read_bytes(), {"kid": "signer", "alg": "ES256", "typ": "JOSE"})(card)


configs = InMemoryPushNotificationConfigStore()
sender = BasePushNotificationSender(httpx.AsyncClient(trust_env=False), configs)
handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), push_config_store=configs, push_sender=sender)
application = A2AStarletteApplication if binding == "JSONRPC" else A2ARESTFastAPIApplication
app = application(signed_card("s"), handler, extended_agent_card=signed_card("s", "private")).build()


async def serve():
    if binding == "GRPC":
        server = grpc.aio.server()
        a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(signed_card("s", "private"), handler), server)
        server.add_insecure_port(url)
        await server.start()
    await uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=int(port), log_level="error")).serve()


asyncio.run(serve())
