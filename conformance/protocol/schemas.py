"""This module validates an A2A result against the official SDK's schema for its version."""

from collections.abc import Iterator
from typing import Any

from a2a import types
from a2a.compat.v0_3 import a2a_v0_3_pb2 as legacy_proto
from a2a.compat.v0_3 import types as legacy_json
from google.protobuf.json_format import ParseDict, ParseError
from pydantic import TypeAdapter, ValidationError

from conformance.protocol.bindings import WireFormat
from conformance.protocol.json_values import Json

_SENT = legacy_json.Task | legacy_json.Message
_LEGACY_JSON: dict[str, Any] = {
    "SendMessageResponse": _SENT,
    "StreamResponse": _SENT | legacy_json.TaskStatusUpdateEvent | legacy_json.TaskArtifactUpdateEvent,
    "Task": legacy_json.Task,
    "TaskPushNotificationConfig": legacy_json.TaskPushNotificationConfig,
}
_REQUIRED = {
    "Task": ("id", "status"),
    "TaskStatus": ("state",),
    "Message": ("messageId", "role"),
    "Artifact": ("artifactId",),
    "TaskStatusUpdateEvent": ("taskId", "status"),
    "TaskArtifactUpdateEvent": ("taskId", "artifact"),
}


def schema_error(wire: WireFormat, name: str, result: Json) -> str:
    """Return why the result is not a valid message of this name, or an empty string if it is valid."""
    if not result:
        return "it is empty"
    try:
        if wire.is_legacy and wire.is_rpc:
            read = TypeAdapter(_LEGACY_JSON[name]).validate_python(result)
            # The SDK supplies a missing `kind`, but a client needs it to tell a task from a message.
            return "it has no `kind`" if hasattr(read, "kind") and "kind" not in result else ""
        message = ParseDict(result, getattr(legacy_proto if wire.is_legacy else types, name)())
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except ParseError as error:
        return str(error).partition("\n")[0]
    return next(_member_errors(message.DESCRIPTOR, result), "")


def _member_errors(descriptor: Any, value: Any) -> Iterator[str]:
    """Yield the errors that protobuf's parser lets through: missing required members, and names in snake case."""
    if isinstance(value, list):
        for item in value:
            yield from _member_errors(descriptor, item)
    elif isinstance(value, dict) and descriptor and not descriptor.full_name.startswith("google."):
        for field in descriptor.fields:
            if field.name != field.json_name and field.name in value:
                yield f"`{field.name}` must be written `{field.json_name}`"
            if field.json_name in _REQUIRED.get(descriptor.name, ()) and not value.get(field.json_name):
                yield f"a {descriptor.name} has no `{field.json_name}`"
            yield from _member_errors(field.message_type, value.get(field.json_name))
