"""One call on any binding and version, written and read in 1.0's terms.

It uses the gateway's own codecs, so it shows that the wires agree. tests/interop shows that they are right.
"""

import json
from dataclasses import dataclass

import httpx
import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.protocol.decode import decode
from a2a_gateway.protocol.operations import OPERATIONS
from tests.harness.gateway import message, reason_of

# A request for each operation, given a task's id.
REQUESTS = {
    "SendMessage": lambda _: {"message": message()},
    "SendStreamingMessage": lambda _: {"message": message()},
    "GetTask": lambda task_id: {"id": task_id},
    "ListTasks": lambda _: {},
    "CancelTask": lambda task_id: {"id": task_id},
    "SubscribeToTask": lambda task_id: {"id": task_id},
    "CreateTaskPushNotificationConfig": lambda task_id: {"taskId": task_id, "id": "c", "url": "https://hooks.example/"},
    "GetTaskPushNotificationConfig": lambda task_id: {"taskId": task_id, "id": "c"},
    "ListTaskPushNotificationConfigs": lambda task_id: {"taskId": task_id},
    "DeleteTaskPushNotificationConfig": lambda task_id: {"taskId": task_id, "id": "c"},
    "GetExtendedAgentCard": lambda _: {},
}


@dataclass
class Answer:
    response: httpx.Response
    replies: list
    reason: str | None

    @property
    def outcome(self):
        return self.response.status_code, self.reason


def call(caller, agent, wire, name, params, headers=None):
    operation, codec = OPERATIONS[name], wire.codec(Limits())
    sent = codec.write_request(operation, decode(params, operation.request_type), "7")
    headers = {"A2A-Version": wire.version, "User-Agent": "tests"} | (headers or {})
    response = caller.rest(agent, sent.method, sent.path, headers, params=list(sent.query), content=sent.body)
    bodies = [response.content]
    if response.headers["Content-Type"] == "text/event-stream":
        bodies = [line[6:] for line in response.content.split(b"\n") if line.startswith(b"data: ")]
    reason = reason_of(json.loads(bodies.pop())) if "error" in json.loads(bodies[-1]) else None
    replies = [codec.dialect.read_reply(operation, codec.read_result(operation, 200, body)) for body in bodies]
    return Answer(response, msgspec.to_builtins(replies), reason)
