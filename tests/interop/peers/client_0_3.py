"""A client made with the 0.3 SDK alone. It prints what it saw.

Arguments: the agent's URL, a binding, a webhook, and the security scheme for which it has a token.
"""

import asyncio
import json
import os
import sys

import httpx
from a2a.client import (
    A2ACardResolver,
    AuthInterceptor,
    ClientConfig,
    ClientFactory,
    CredentialService,
    create_text_message_object,
)
from a2a.types import (
    FilePart,
    FileWithBytes,
    Part,
    PushNotificationConfig,
    TaskIdParams,
    TaskPushNotificationConfig,
    TaskQueryParams,
)
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from jwt import PyJWKSet

url, binding, webhook, scheme = sys.argv[1:]


class Token(CredentialService):
    async def get_credentials(self, security_scheme_name, context):
        return os.environ["TOKEN"] if security_scheme_name == scheme else None


def verdict(verify, card):
    try:
        verify(card)
    except InvalidSignaturesError:
        return "refused"
    return "accepted"


async def send(client, text, *parts):
    message = create_text_message_object(content=text)
    message.parts += parts
    return [(task.model_copy(deep=True), update) async for task, update in client.send_message(message)]


async def main():
    async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
        keys = PyJWKSet.from_dict((await http.get(httpx.URL(url).join("/.well-known/jwks.json"))).json())
        verify = create_signature_verifier(lambda kid, _: keys[kid], ["ES256"])
        card = await A2ACardResolver(http, url).get_agent_card(signature_verifier=verify)
        if binding == "HTTP+JSON":  # This transport runs no interceptors.
            http.headers["Authorization"] = f"Bearer {os.environ['TOKEN']}"
        calling, streaming = (
            ClientFactory(ClientConfig(httpx_client=http, streaming=streams, supported_transports=[binding])).create(
                card, interceptors=[AuthInterceptor(Token())]
            )
            for streams in (False, True)
        )
        [(called, _)] = await send(calling, "hello")
        streamed = await send(streaming, "hello")
        [(mirrored, _)] = await send(calling, "mirror", Part(root=FilePart(file=FileWithBytes(bytes="AP/+"))))
        [(asking, _)] = await send(calling, "ask")
        config = PushNotificationConfig(url=webhook, token="for-the-webhook")
        await calling.set_task_callback(TaskPushNotificationConfig(task_id=asking.id, push_notification_config=config))
        extended = await calling.get_card()
        seen = {
            "forgery": verdict(verify, card.model_copy(update={"description": "Changed."})),
            "extended": verdict(verify, extended),
            "called": called.artifacts[0].parts[0].root.text,
            "streamed": [update.kind if update else "task" for _, update in streamed],
            "file": mirrored.artifacts[0].parts[1].root.file.bytes,
            "got": (await calling.get_task(TaskQueryParams(id=asking.id))).status.state,
            "cancelled": (await calling.cancel_task(TaskIdParams(id=asking.id))).status.state,
            "skills": [skill.id for skill in extended.skills],
        }
    print(json.dumps(seen))


asyncio.run(main())
