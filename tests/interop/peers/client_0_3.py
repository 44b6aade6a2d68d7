"""A client made with the 0.3 SDK alone. Arguments: the agent's URL, a binding and a webhook. It prints what it saw."""

import asyncio
import json
import os
import sys

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory, create_text_message_object
from a2a.types import (
    FilePart,
    FileWithBytes,
    Part,
    PushNotificationConfig,
    TaskIdParams,
    TaskPushNotificationConfig,
    TaskQueryParams,
)

url, binding, webhook = sys.argv[1:]


async def send(client, text, *parts):
    message = create_text_message_object(content=text)
    message.parts += parts
    return [(task.model_copy(deep=True), update) async for task, update in client.send_message(message)]


async def main():
    async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        http.headers["Authorization"] = f"Bearer {os.environ['TOKEN']}"
        calling, streaming = (
            ClientFactory(ClientConfig(httpx_client=http, streaming=streams, supported_transports=[binding])).create(
                card
            )
            for streams in (False, True)
        )
        [(called, _)] = await send(calling, "hello")
        streamed = await send(streaming, "hello")
        [(mirrored, _)] = await send(calling, "mirror", Part(root=FilePart(file=FileWithBytes(bytes="AP/+"))))
        [(asking, _)] = await send(calling, "ask")
        config = PushNotificationConfig(url=webhook, token="for-the-webhook")
        await calling.set_task_callback(TaskPushNotificationConfig(task_id=asking.id, push_notification_config=config))
        seen = {
            "called": called.artifacts[0].parts[0].root.text,
            "streamed": [update.kind if update else "task" for _, update in streamed],
            "file": mirrored.artifacts[0].parts[1].root.file.bytes,
            "got": (await calling.get_task(TaskQueryParams(id=asking.id))).status.state,
            "cancelled": (await calling.cancel_task(TaskIdParams(id=asking.id))).status.state,
            "skills": [skill.id for skill in (await calling.get_card()).skills],
        }
    print(json.dumps(seen))


asyncio.run(main())
