"""This module lists A2A's eleven operations, with their types and their names in each binding."""

from dataclasses import dataclass
from functools import cached_property

from a2a_gateway.protocol import model

VERSION = "1.0"
LEGACY_VERSION = "0.3"


@dataclass(frozen=True, eq=False)
class A2aOperation:
    """An A2A operation is one method of the protocol, with its request and reply types and its routes."""

    name: str
    request_type: type[model.Request]
    reply_type: type[model.Reply]
    legacy_method: str
    """The JSON-RPC method in A2A 0.3."""
    verbs: tuple[str, ...]
    """The HTTP methods that are accepted. The gateway sends the first in 1.0, and the last in 0.3."""
    path: str
    """The path in HTTP+JSON. Braces name fields of the request."""

    @cached_property
    def streams(self) -> bool:
        return self.reply_type is model.StreamResponse


_CONFIGS = "/tasks/{taskId}/pushNotificationConfigs"

SEND = A2aOperation(
    "SendMessage", model.SendMessageRequest, model.SendMessageResponse, "message/send", ("POST",), "/message:send"
)
STREAM = A2aOperation(
    "SendStreamingMessage",
    model.SendMessageRequest,
    model.StreamResponse,
    "message/stream",
    ("POST",),
    "/message:stream",
)
GET_TASK = A2aOperation("GetTask", model.GetTaskRequest, model.Task, "tasks/get", ("GET",), "/tasks/{id}")
LIST_TASKS = A2aOperation(
    "ListTasks", model.ListTasksRequest, model.ListTasksResponse, "tasks/list", ("GET",), "/tasks"
)
CANCEL = A2aOperation(
    "CancelTask", model.CancelTaskRequest, model.Task, "tasks/cancel", ("POST",), "/tasks/{id}:cancel"
)
# The spec's text says POST, and its proto says GET.
SUBSCRIBE = A2aOperation(
    "SubscribeToTask",
    model.SubscribeToTaskRequest,
    model.StreamResponse,
    "tasks/resubscribe",
    ("POST", "GET"),
    "/tasks/{id}:subscribe",
)
CREATE_CONFIG = A2aOperation(
    "CreateTaskPushNotificationConfig",
    model.TaskPushNotificationConfig,
    model.TaskPushNotificationConfig,
    "tasks/pushNotificationConfig/set",
    ("POST",),
    _CONFIGS,
)
GET_CONFIG = A2aOperation(
    "GetTaskPushNotificationConfig",
    model.GetTaskPushNotificationConfigRequest,
    model.TaskPushNotificationConfig,
    "tasks/pushNotificationConfig/get",
    ("GET",),
    _CONFIGS + "/{id}",
)
LIST_CONFIGS = A2aOperation(
    "ListTaskPushNotificationConfigs",
    model.ListTaskPushNotificationConfigsRequest,
    model.ListTaskPushNotificationConfigsResponse,
    "tasks/pushNotificationConfig/list",
    ("GET",),
    _CONFIGS,
)
DELETE_CONFIG = A2aOperation(
    "DeleteTaskPushNotificationConfig",
    model.DeleteTaskPushNotificationConfigRequest,
    model.Empty,
    "tasks/pushNotificationConfig/delete",
    ("DELETE",),
    _CONFIGS + "/{id}",
)
EXTENDED_CARD = A2aOperation(
    "GetExtendedAgentCard",
    model.GetExtendedAgentCardRequest,
    model.Card,
    "agent/getAuthenticatedExtendedCard",
    ("GET",),
    "/extendedAgentCard",
)

CONFIG_OPERATIONS = (CREATE_CONFIG, GET_CONFIG, LIST_CONFIGS, DELETE_CONFIG)
OPERATIONS = {
    operation.name: operation
    for operation in (SEND, STREAM, GET_TASK, LIST_TASKS, CANCEL, SUBSCRIBE, *CONFIG_OPERATIONS, EXTENDED_CARD)
}


def major_minor(version: str) -> str:
    """Return a version without its patch number, which is ignored. No version means 0.3 (A2A §3.6)."""
    return ".".join(version.strip().split(".")[:2]) or LEGACY_VERSION
