"""This module encodes A2A operations for each binding and version. Callers give parameters in their 1.0 form."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from conformance.protocol.json_values import Json, value_at

CARD_PATH = "/.well-known/agent-card.json"
GRPC_SERVICE = "/lf.a2a.v1.A2AService/"
GRPC_MESSAGE, GRPC_STATUS = "grpc_message", "grpc_status"
"""The httpx extensions that hold a gRPC request's bytes, and the name of its answer's status code."""
# Each operation maps to its JSON-RPC method in 0.3, and to its HTTP method and path.
OPERATIONS = {
    "SendMessage": ("message/send", "POST", "/message:send"),
    "SendStreamingMessage": ("message/stream", "POST", "/message:stream"),
    "GetTask": ("tasks/get", "GET", "/tasks/{id}"),
    "ListTasks": ("tasks/list", "GET", "/tasks"),
    "SubscribeToTask": ("tasks/resubscribe", "POST", "/tasks/{id}:subscribe"),
    "CreateTaskPushNotificationConfig": ("tasks/pushNotificationConfig/set", "POST", "/tasks/{taskId}/{configs}"),
    "GetTaskPushNotificationConfig": ("tasks/pushNotificationConfig/get", "GET", "/tasks/{taskId}/{configs}/{id}"),
    "ListTaskPushNotificationConfigs": ("tasks/pushNotificationConfig/list", "GET", "/tasks/{taskId}/{configs}"),
    "DeleteTaskPushNotificationConfig": (
        "tasks/pushNotificationConfig/delete",
        "DELETE",
        "/tasks/{taskId}/{configs}/{id}",
    ),
    "CancelTask": ("tasks/cancel", "POST", "/tasks/{id}:cancel"),
    "GetExtendedAgentCard": ("agent/getAuthenticatedExtendedCard", "GET", "/extendedAgentCard"),
}
CREATE_CONFIG, GET_CONFIG, LIST_CONFIGS, DELETE_CONFIG = (name for name in OPERATIONS if "Push" in name)
WITHOUT_WAITING: Json = {"configuration": {"returnImmediately": True}}
"""A SendMessage needs these parameters to be answered while its task is still working."""


def rpc_request(method: str, params: Any) -> Json:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


@dataclass(frozen=True)
class WireFormat:
    """A wire format is one A2A binding in one protocol version, such as JSON-RPC 1.0."""

    binding: str
    version: str

    def __str__(self) -> str:
        name = {"JSONRPC": "JSON-RPC", "GRPC": "gRPC"}.get(self.binding, self.binding)
        return f"{name} {self.version}"

    @property
    def is_grpc(self) -> bool:
        return self.binding == "GRPC"

    @property
    def is_rpc(self) -> bool:
        return self.binding == "JSONRPC"

    @property
    def is_legacy(self) -> bool:
        return self.version == "0.3"

    def write(self, base: str, operation: str, params: Json) -> tuple[str, str, Json | None]:
        """Return the HTTP method, the URL and the body of a request."""
        legacy_method, method, template = OPERATIONS[operation]
        if self.is_grpc:
            return "POST", base + GRPC_SERVICE + operation, params
        if self.is_rpc:
            if self.is_legacy:
                return "POST", base, rpc_request(legacy_method, _as_legacy_json(operation, params))
            return "POST", base, rpc_request(operation, params)
        in_path = {
            name: quote(str(params.get(name)), safe="") for name in ("id", "taskId") if f"{{{name}}}" in template
        }
        path = template.format(configs="pushNotificationConfigs", **in_path)
        rest = {name: value for name, value in params.items() if name not in (*in_path, "tenant")}
        if self.is_legacy:
            path, rest = "/v1" + path.replace("extendedAgentCard", "card"), _as_legacy_proto(operation, params, rest)
            method = "GET" if operation == "SubscribeToTask" else method
        elif tenant := params.get("tenant"):
            path = f"/{quote(tenant, safe='')}{path}"
        url = base.rstrip("/") + path
        return (method, url, rest) if method == "POST" else (method, f"{url}?{urlencode(rest)}" if rest else url, None)


RPC, REST, GRPC = WireFormat("JSONRPC", "1.0"), WireFormat("HTTP+JSON", "1.0"), WireFormat("GRPC", "1.0")
HTTP_WIRES = (RPC, REST, WireFormat("JSONRPC", "0.3"), WireFormat("HTTP+JSON", "0.3"))
WIRES = (*HTTP_WIRES, GRPC)


def _legacy_webhook(params: Json) -> Json:
    webhook = {name: value for name, value in params.items() if name not in ("taskId", "tenant")}
    if login := webhook.get("authentication"):
        webhook["authentication"] = {"schemes": [login["scheme"]], "credentials": login["credentials"]}
    return webhook


def _legacy_configuration(params: Json, webhook_member: str) -> Json:
    webhook = value_at(params, "configuration", "taskPushNotificationConfig")
    blocking = {"blocking": not value_at(params, "configuration", "returnImmediately")}
    return blocking | ({webhook_member: _legacy_webhook(webhook)} if webhook else {})


def _legacy_json_part(part: Json) -> Json:
    if "url" in part:
        return {"kind": "file", "file": {"uri": part["url"]}}
    return part | {"kind": "text" if "text" in part else "data"}


def _legacy_proto_part(part: Json) -> Json:
    return {"file": {"fileWithUri": part["url"]}} if "url" in part else part


def _as_legacy_json(operation: str, params: Json) -> Json:
    if message := params.get("message"):
        parts = [*map(_legacy_json_part, message["parts"])]
        message = message | {"kind": "message", "role": "user", "parts": parts}
        return {"message": message, "configuration": _legacy_configuration(params, "pushNotificationConfig")}
    if operation == CREATE_CONFIG:
        return {"taskId": params["taskId"], "pushNotificationConfig": _legacy_webhook(params)}
    if "taskId" in params:
        return {"id": params["taskId"]} | ({"pushNotificationConfigId": params["id"]} if "id" in params else {})
    return params


def _as_legacy_proto(operation: str, params: Json, rest: Json) -> Json:
    if message := params.get("message"):
        kept = {name: value for name, value in message.items() if name not in ("parts", "referenceTaskIds")}
        message = kept | {"content": [*map(_legacy_proto_part, message["parts"])]}
        return {"message": message, "configuration": _legacy_configuration(params, "pushNotification")}
    if operation == CREATE_CONFIG:
        # This is the Python SDK's form. In the proto, the body is only `config`.
        parent = f"tasks/{params['taskId']}"
        config = {
            "name": f"{parent}/pushNotificationConfigs/{params['id']}",
            "pushNotificationConfig": _legacy_webhook(params),
        }
        return {"parent": parent, "configId": params["id"], "config": config}
    return rest
