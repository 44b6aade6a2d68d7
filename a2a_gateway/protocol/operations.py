"""A2A's eleven operations, and their names on each binding."""

from dataclasses import dataclass
from functools import cached_property

from a2a_gateway.protocol import model

VERSION = "1.0"
LEGACY_VERSION = "0.3"


@dataclass(frozen=True, eq=False)
class A2aOperation:
    name: str
    request_type: type[model.Request]
    reply_type: type[model.Reply]
    legacy_method: str
    """Its JSON-RPC method in 0.3."""
    verbs: tuple[str, ...]
    """Its HTTP methods. The gateway sends the first."""
    path: str
    """Braces name fields of the request."""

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
# POST in the spec's text, and GET in its proto.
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
    """A2A §3.6: a patch number plays no part, and no version means 0.3."""
    return ".".join(version.strip().split(".")[:2]) or LEGACY_VERSION
