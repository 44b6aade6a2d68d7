"""This module implements A2A 0.3's gRPC binding toward agents. Its ProtoJSON is the dialect of `legacy_proto.py`.

It needs a2a-sdk 1.x, so only the code that calls gRPC imports it.
"""

import re

import msgspec
from a2a.compat.v0_3 import a2a_v0_3_pb2
from a2a.compat.v0_3.proto_utils import FromProto
from google.protobuf import json_format, message_factory

from a2a_gateway.errors import GATEWAY_RPC_CODE, Reason
from a2a_gateway.protocol import model, operations
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.dialect import JsonDialect
from a2a_gateway.protocol.error_details import UpstreamRpcError
from a2a_gateway.protocol.json_mapping import Json

_SERVICE = a2a_v0_3_pb2.DESCRIPTOR.services_by_name["A2AService"]
_RENAMED = {
    operations.SUBSCRIBE: "TaskSubscription",
    operations.LIST_CONFIGS: "ListTaskPushNotificationConfig",
    operations.EXTENDED_CARD: "GetAgentCard",
}
# 0.3 has no ListTasks over gRPC. The gateway answers that from its own records and GetTask.
_METHODS = {
    operation: _SERVICE.methods_by_name[_RENAMED.get(operation, name)]
    for name, operation in operations.OPERATIONS.items()
    if operation is not operations.LIST_TASKS
}
METHOD_PATHS = {operation: f"/{_SERVICE.full_name}/{method.name}" for operation, method in _METHODS.items()}
REQUESTS = {operation: message_factory.GetMessageClass(method.input_type) for operation, method in _METHODS.items()}
REPLIES = {operation: message_factory.GetMessageClass(method.output_type) for operation, method in _METHODS.items()}

# 0.3's proto cannot tell a missing length from 0, for which the JavaScript SDK leaves out the history.
_WHOLE_HISTORY = 2**31 - 1
_ERROR_CODES = {
    reason.name.replace("_", ""): reason.rpc_code for reason in Reason if reason.rpc_code != GATEWAY_RPC_CODE
}


def request_as_json(dialect: JsonDialect, request: model.Request) -> bytes:
    """Return a request's ProtoJSON, with the resource names that HTTP+JSON has in its path."""
    value = dialect.write_request(request)
    match request:
        case model.TaskPushNotificationConfig():
            value = {"parent": f"tasks/{request.task_id}", "configId": request.id, "config": value.get("config", value)}
        case model.GetTaskPushNotificationConfigRequest() | model.DeleteTaskPushNotificationConfigRequest():
            value = {"name": f"tasks/{request.task_id}/pushNotificationConfigs/{request.id}"}
        case model.ListTaskPushNotificationConfigsRequest():
            value["parent"] = f"tasks/{request.task_id}"
        case model.GetTaskRequest():
            value = {"name": f"tasks/{request.id}", "historyLength": _WHOLE_HISTORY} | value
        case model.SendMessageRequest():
            value["configuration"] = {"historyLength": _WHOLE_HISTORY} | value["configuration"]
    return msgspec.json.encode(value)


def signed_form_of(card: Json) -> Json:
    """Return a card's ProtoJSON as the JSON of 0.3's cards, which is the form that was signed."""
    try:
        converted = FromProto.agent_card(json_format.ParseDict(card, a2a_v0_3_pb2.AgentCard()))
    except Exception:  # The SDK's conversion raises errors of several kinds.
        raise MalformedMessage("it is not a valid card") from None
    return converted.model_dump(mode="json", by_alias=True, exclude_none=True)


def named_error(message: str) -> UpstreamRpcError | None:
    """Return the error whose name starts a status's message. 0.3's status codes alone do not tell errors apart."""
    found = re.match(r"([A-Za-z]+)Error: ", message)
    if found and (code := _ERROR_CODES.get(found[1].upper())):
        return UpstreamRpcError(code, message[found.end() :])
    return None
