"""The A2A operations, and the types of those that the gateway serves."""

from dataclasses import dataclass

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol import model
from a2a_gateway.text import did_you_mean, quoted

VERSION = "1.0"


@dataclass(frozen=True)
class Operation:
    name: str
    request_type: type[model.Request]
    reply_type: type[model.Reply]

    @property
    def streams(self) -> bool:
        return self.reply_type is model.StreamResponse


OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation("SendMessage", model.SendMessageRequest, model.SendMessageResponse),
        Operation("SendStreamingMessage", model.SendMessageRequest, model.StreamResponse),
        Operation("GetTask", model.GetTaskRequest, model.Task),
        Operation("CancelTask", model.CancelTaskRequest, model.Task),
    )
}
_NOT_OFFERED = {
    "ListTasks": Reason.UNSUPPORTED_OPERATION,
    "SubscribeToTask": Reason.UNSUPPORTED_OPERATION,
    "GetExtendedAgentCard": Reason.UNSUPPORTED_OPERATION,
    "CreateTaskPushNotificationConfig": Reason.PUSH_NOTIFICATION_NOT_SUPPORTED,
    "GetTaskPushNotificationConfig": Reason.PUSH_NOTIFICATION_NOT_SUPPORTED,
    "ListTaskPushNotificationConfigs": Reason.PUSH_NOTIFICATION_NOT_SUPPORTED,
    "DeleteTaskPushNotificationConfig": Reason.PUSH_NOTIFICATION_NOT_SUPPORTED,
}


def operation_named(method: str) -> Operation:
    if method in OPERATIONS:
        return OPERATIONS[method]
    if method in _NOT_OFFERED:
        raise Refusal(_NOT_OFFERED[method], f"This gateway does not offer {method}.", cause=method)
    raise Refusal(Reason.METHOD_NOT_FOUND, f"{quoted(method)} is not a method.{did_you_mean(method, OPERATIONS)}")


def is_supported_version(version: str) -> bool:
    """A2A §3.6: a patch number plays no part."""
    return version.strip().split(".")[:2] == VERSION.split(".")
