"""The official SDKs as callers."""

import asyncio
import inspect
import sys
from pathlib import Path

import grpc
import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, ClientFactory
from a2a.utils.signing import create_signature_verifier
from google.protobuf.json_format import MessageToDict, ParseDict
from jwt import PyJWKSet

from tests.harness.gateway import message
from tests.harness.grpc_calls import OPTIONS

PEERS = Path(__file__).parent.parent / "interop/peers"
LEGACY_PYTHON = Path(sys.prefix) / "legacy/bin/python"
WIRES = [(binding, version) for version in ("1.0", "0.3") for binding in ("JSONRPC", "HTTP+JSON")]
CALLER_WIRES = [*WIRES, ("GRPC", "1.0")]

_REQUESTS = {
    "send_message": types.SendMessageRequest,
    "get_task": types.GetTaskRequest,
    "list_tasks": types.ListTasksRequest,
    "cancel_task": types.CancelTaskRequest,
    "subscribe": types.SubscribeToTaskRequest,
    "create_task_push_notification_config": types.TaskPushNotificationConfig,
    "get_task_push_notification_config": types.GetTaskPushNotificationConfigRequest,
    "list_task_push_notification_configs": types.ListTaskPushNotificationConfigsRequest,
    "delete_task_push_notification_config": types.DeleteTaskPushNotificationConfigRequest,
    "get_extended_agent_card": types.GetExtendedAgentCardRequest,
}


class SdkCaller:
    """The Python 1.x client, held to one interface of a card that it has verified. It takes and gives ProtoJSON."""

    def __init__(self, caller, agent, binding, version):
        self.caller, self.agent, self.binding, self.version = caller, agent, binding, version
        keys = PyJWKSet.from_dict(caller.gateway.http.get("/.well-known/jwks.json").json())
        self.verifier = create_signature_verifier(lambda kid, _: keys[kid], ["ES256"])

    def call(self, method, *, streaming=False, on_event=lambda events: None, **fields):
        async def run():
            async with httpx.AsyncClient(verify=False, trust_env=False, timeout=30) as http:
                resolver = A2ACardResolver(http, f"{self.caller.gateway.url}/agents/{self.agent}/")
                card = await resolver.get_agent_card(signature_verifier=self.verifier)
                chosen = [each for each in card.supported_interfaces if each.protocol_version == self.version]
                del card.supported_interfaces[:]
                card.supported_interfaces.extend(chosen)
                config = ClientConfig(
                    httpx_client=http,
                    streaming=streaming,
                    supported_protocol_bindings=[self.binding],
                    grpc_channel_factory=lambda address: grpc.aio.insecure_channel(address, OPTIONS),
                )
                context = ClientCallContext(service_parameters={"Authorization": f"Bearer {self.caller.token}"})
                async with ClientFactory(config).create(card) as client:
                    answer = getattr(client, method)(ParseDict(fields, _REQUESTS[method]()), context=context)
                    if not inspect.isasyncgen(answer):
                        return (reply := await answer) and MessageToDict(reply)
                    events = []
                    async for event in answer:
                        events.append(MessageToDict(event))
                        await asyncio.to_thread(on_event, events)
                    return events

        return asyncio.run(run())

    def send(self, text, configuration=None, **fields):
        [reply] = self.call("send_message", message=message(text, **fields), configuration=configuration)
        return reply.get("task") or reply["message"]
