"""The official client against an official agent, with only the gateway in between."""

import asyncio

import httpx
import pytest
from a2a.client import AuthInterceptor, ClientConfig, CredentialService, create_client
from a2a.helpers import get_data_parts, get_stream_response_text, new_data_message, new_text_message
from a2a.types import CancelTaskRequest, GetTaskRequest, Role, SendMessageRequest, TaskState
from a2a.utils.errors import TaskNotFoundError
from a2a.utils.signing import create_signature_verifier
from jwt import PyJWKSet


class Tokens(CredentialService):
    def __init__(self, caller):
        self.caller = caller

    async def get_credentials(self, security_scheme_name, context):
        return self.caller.token


def with_sdk_client(caller, agent, use, *, streaming=True):
    keys = PyJWKSet.from_dict(caller.gateway.http.get("/.well-known/jwks.json").json())

    async def run():
        async with httpx.AsyncClient(trust_env=False) as http:
            client = await create_client(
                f"{caller.gateway.url}/agents/{agent}",
                ClientConfig(httpx_client=http, streaming=streaming),
                interceptors=[AuthInterceptor(Tokens(caller))],
                signature_verifier=create_signature_verifier(lambda kid, _: keys[kid], ["ES256"]),
            )
            return await use(client)

    return asyncio.run(run())


async def send(client, content):
    make = new_text_message if isinstance(content, str) else new_data_message
    return [
        event async for event in client.send_message(SendMessageRequest(message=make(content, role=Role.ROLE_USER)))
    ]


@pytest.mark.parametrize(("streaming", "count"), [(True, 4), (False, 1)])
def test_it_verifies_the_card_and_gets_its_answer(alice, echo, streaming, count):
    events = with_sdk_client(alice, echo, lambda client: send(client, "hello"), streaming=streaming)
    assert ("".join(map(get_stream_response_text, events)), len(events)) == ("echo: hello", count)


def test_it_gets_and_cancels_its_own_task_and_no_other(alice, bob, echo):
    task_id = with_sdk_client(alice, echo, lambda client: send(client, "ask"))[0].task.id
    with pytest.raises(TaskNotFoundError):
        with_sdk_client(bob, echo, lambda client: client.get_task(GetTaskRequest(id=task_id)))
    waiting = with_sdk_client(alice, echo, lambda client: client.get_task(GetTaskRequest(id=task_id)))
    assert waiting.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    cancelled = with_sdk_client(alice, echo, lambda client: client.cancel_task(CancelTaskRequest(id=task_id)))
    assert cancelled.status.state == TaskState.TASK_STATE_CANCELED


def test_what_it_writes_is_there_after_kill_9(stopped):
    def use_skill(skill, **skill_input):
        content = {"skill": skill, "input": {"collection": "c", "key": "k", **skill_input}}
        [event] = with_sdk_client(caller, "store", lambda client: send(client, content))
        return get_data_parts(event.message.parts)[0]

    caller = stopped.add_client("--group", "users")
    stopped.start()
    assert use_skill("records.put", value={"a": "b"}, if_version=0) == {"version": 1}
    stopped.kill()
    stopped.start()
    assert use_skill("records.get")["value"] == {"a": "b"}
