"""A valid request and reply for each A2A operation, and for a call of a tool."""

from a2a_gateway.protocol import mcp, model
from a2a_gateway.protocol.decode import decode
from tests.harness.agents import plain_card

WHEN = "2026-03-02T10:00:00.123456789Z"
PARTS = [
    {"text": "hello", "metadata": {"a": 1}},
    {"raw": "AP/+", "filename": "a.bin", "mediaType": "application/octet-stream"},
    {"url": "https://files.example/a"},
    {"data": {"value": [1.5, None]}},
    {"data": 3},
]
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": PARTS, "metadata": {"b": []}, "extensions": ["urn:x"]}
STATUS = {"state": "TASK_STATE_COMPLETED", "timestamp": WHEN, "message": MESSAGE | {"parts": PARTS[:1]}}
ARTIFACT = {"artifactId": "a", "name": "A", "parts": PARTS}
_ABOUT = {"taskId": "t", "contextId": "c"}
TASK = {"id": "t", "contextId": "c", "status": STATUS, "artifacts": [ARTIFACT], "history": [STATUS["message"]]}
_LOGIN = {"scheme": "Bearer", "credentials": "x"}
_CONFIG = {"taskId": "t", "id": "p", "url": "https://hooks.example/", "token": "x", "authentication": _LOGIN}
_CONFIGURATION = {"acceptedOutputModes": ["text/plain"], "historyLength": 1, "taskPushNotificationConfig": _CONFIG}
_FILTERS = {"contextId": "c", "status": "TASK_STATE_WORKING", "statusTimestampAfter": WHEN, "includeArtifacts": True}
_SAMPLES = {
    model.SendMessageRequest: [
        {"message": MESSAGE},
        {"message": MESSAGE | _ABOUT | {"referenceTaskIds": ["r"]}, "configuration": _CONFIGURATION, "tenant": "n"},
    ],
    model.GetTaskRequest: [{"id": "t", "historyLength": 2}],
    model.ListTasksRequest: [_FILTERS | {"pageSize": 5, "pageToken": "p"}, {"pageSize": 5}],
    model.CancelTaskRequest: [{"id": "t", "metadata": {"a": 1}}],
    model.SubscribeToTaskRequest: [{"id": "t"}],
    model.TaskPushNotificationConfig: [_CONFIG],
    model.GetTaskPushNotificationConfigRequest: [{"taskId": "t", "id": "p"}],
    model.ListTaskPushNotificationConfigsRequest: [{"taskId": "t", "pageSize": 5}],
    model.DeleteTaskPushNotificationConfigRequest: [{"taskId": "t", "id": "p"}],
    model.GetExtendedAgentCardRequest: [{"tenant": "n"}],
    model.Task: [TASK],
    model.SendMessageResponse: [{"task": TASK}, {"message": MESSAGE}],
    model.StreamResponse: [
        {"task": TASK},
        {"statusUpdate": _ABOUT | {"status": STATUS}},
        {"artifactUpdate": _ABOUT | {"artifact": ARTIFACT, "append": True, "lastChunk": True}},
    ],
    model.ListTasksResponse: [{"tasks": [TASK], "nextPageToken": "p", "pageSize": 1, "totalSize": 2}],
    model.ListTaskPushNotificationConfigsResponse: [{"configs": [_CONFIG], "nextPageToken": "p"}],
    model.Card: [{"content": plain_card()}],
    model.Empty: [{}],
}
# What some dialect reads, beyond what it writes for these samples.
NAMES = [
    *("name", "parent", "config", "configId", "request", "content", "parts", "final", "blocking", "tenant", "id"),
    *("file", "data", "text", "raw", "bytes", "metadata", "data_part_compat", "error", "result", "code", "schemes"),
]
TOOL_RESULT = {
    "content": [
        {"type": "text", "text": "done", "annotations": {"priority": 1}},
        {"type": "image", "data": "AP/+", "mimeType": "image/png"},
        {"type": "audio", "data": "AP/+", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "https://files.example/a", "name": "a", "size": 1},
        {"type": "resource", "resource": {"uri": "urn:a", "text": "a", "blob": "AP/+"}, "_meta": {"a": 1}},
    ],
    "structuredContent": {"a": [1]},
    "isError": False,
}


def tool_call(name, arguments):
    capabilities = {"sampling": {"tools": {}}, "elicitation": {}}
    meta = {mcp.VERSION_KEY: mcp.MODERN, mcp.CAPABILITIES_KEY: capabilities, "progressToken": 1}
    params = {"name": name, "arguments": arguments, "_meta": meta}
    return {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}


def sample_of(random, struct_type):
    return decode(random.choice(_SAMPLES[struct_type]), struct_type)
