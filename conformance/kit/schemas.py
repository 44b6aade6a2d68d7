"""Whether a result fits its version's schema, as the official SDK has it."""

from collections.abc import Iterator
from typing import Any

from a2a import types
from a2a.compat.v0_3 import a2a_v0_3_pb2 as legacy_proto
from a2a.compat.v0_3 import types as legacy_json
from google.protobuf.json_format import ParseDict, ParseError
from pydantic import TypeAdapter, ValidationError

from conformance.kit.answer import Json
from conformance.kit.wires import Wire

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


def misfit(wire: Wire, name: str, result: Json) -> str:
    """Empty if it fits the message of that name."""
    if not result:
        return "it is empty"
    try:
        if wire.is_legacy and wire.is_rpc:
            read = TypeAdapter(_LEGACY_JSON[name]).validate_python(result)
            # The SDK fills it in, but a client tells a task from a message by it.
            return "it has no `kind`" if hasattr(read, "kind") and "kind" not in result else ""
        message = ParseDict(result, getattr(legacy_proto if wire.is_legacy else types, name)())
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except ParseError as error:
        return str(error).partition("\n")[0]
    return next(_overlooked(message.DESCRIPTOR, result), "")


def _overlooked(descriptor: Any, value: Any) -> Iterator[str]:
    """Protobuf's parser requires no member, and takes names in snake case too."""
    if isinstance(value, list):
        for item in value:
            yield from _overlooked(descriptor, item)
    elif isinstance(value, dict) and descriptor and not descriptor.full_name.startswith("google."):
        for field in descriptor.fields:
            if field.name != field.json_name and field.name in value:
                yield f"`{field.name}` must be written `{field.json_name}`"
            if field.json_name in _REQUIRED.get(descriptor.name, ()) and not value.get(field.json_name):
                yield f"a {descriptor.name} has no `{field.json_name}`"
            yield from _overlooked(field.message_type, value.get(field.json_name))
