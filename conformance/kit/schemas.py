"""Whether a result fits its version's schema, as the official SDK has it."""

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


def misfit(wire: Wire, name: str, result: Json) -> str:
    """Empty if it fits the message of that name."""
    if not result:
        return "it is empty"
    try:
        if wire.is_legacy and wire.is_rpc:
            TypeAdapter(_LEGACY_JSON[name]).validate_python(result)
        else:
            ParseDict(result, getattr(legacy_proto if wire.is_legacy else types, name)())
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except ParseError as error:
        return str(error).partition("\n")[0]
    return ""
