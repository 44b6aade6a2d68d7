"""This dialect is A2A 0.3 as its HTTP+JSON binding writes it, which is the ProtoJSON of 0.3's proto.

The Python SDK departs from that in two ways. It applies base64 to a file's bytes twice, and it wraps a new push config
in a request object. Both forms of config are read. The form of the bytes has to be known; where it is not, a file that
the two forms would read differently is refused or withheld.
"""

import base64
import binascii
import re
from typing import Any

from a2a_gateway.protocol import model
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.dialect import JsonDialect
from a2a_gateway.protocol.json_mapping import (
    SAME,
    Json,
    JsonMapping,
    each,
    fields,
    names,
    normalized,
    objects,
    picked,
    set_once,
)
from a2a_gateway.protocol.legacy_json import NO_TENANT, WEBHOOK, configuration, read_data, sending, write_data

_RESOURCE_NAME = re.compile(r"tasks/(.*?)(?:/pushNotificationConfigs(?:/(.*))?)?", re.DOTALL)


def _read_twice_encoded(text: Any) -> Any:
    try:
        inner = binascii.a2b_base64(model.standard_base64(text), strict_mode=True).decode("ascii")
        binascii.a2b_base64(inner, strict_mode=True)
    except (ValueError, AttributeError):
        return text
    return inner


_ONCE = JsonMapping(SAME.read, model.standard_base64)
_TWICE = JsonMapping(_read_twice_encoded, lambda text: base64.b64encode(model.standard_base64(text).encode()).decode())


_AMBIGUITY_HINT = (
    "the Python SDK applies base64 twice in 0.3 over HTTP+JSON, and this file can be read either way."
    ' Use JSON-RPC or A2A 1.0, or have an admin set legacy_rest = "python-sdk" or "proto" in your client\'s entry'
)


class AmbiguousBase64(MalformedMessage):
    """This error means that a received file's bytes may have been encoded in base64 either once or twice."""


class _AmbiguousFile(Exception):
    """This error means that the Python SDK would silently read an outgoing file as other bytes than the proto does."""


def _read_unambiguous(text: Any) -> Any:
    inner = _read_twice_encoded(text)
    if inner and inner is not text and base64.b64encode(base64.b64decode(inner)).decode() == inner:
        raise AmbiguousBase64(_AMBIGUITY_HINT)
    return text


def _write_unambiguous(text: str) -> str:
    once = model.standard_base64(text)
    try:
        base64.b64decode(base64.b64decode(once).decode())  # This is what that SDK and its user would do.
    except ValueError:
        return once
    if once:
        raise _AmbiguousFile
    return once


def _part(raw: JsonMapping) -> JsonMapping:
    def read(part: Json) -> Json:
        result = picked(part, text="text", metadata="metadata")
        if isinstance(file := part.get("file"), dict):
            file = normalized(file)
            result |= picked(file, fileWithBytes="raw", fileWithUri="url", name="filename", mimeType="mediaType")
        if "raw" in result:
            result["raw"] = raw.read(result["raw"])
        if isinstance(data := part.get("data"), dict):
            result |= read_data(data.get("data", {}), part)
        return result if result.keys() & {"text", "raw", "url", "data"} else part

    def write(part: Json) -> Json:
        if "data" in part:
            written = write_data(part)
            return written | {"data": {"data": written["data"]}}
        if "text" in part:
            return picked(part, text="text", metadata="metadata")
        try:
            content = {"fileWithBytes": raw.write(part["raw"])} if "raw" in part else {"fileWithUri": part["url"]}
        except _AmbiguousFile:
            return {"text": f"[withheld file: {_AMBIGUITY_HINT}.]"}
        file = content | picked(part, filename="name", mediaType="mimeType")
        return {"file": file} | picked(part, metadata="metadata")

    return objects(read, write)


def _ids_in(name: Any) -> tuple[str, str]:
    """Return the task id and the config id in a resource name."""
    found = _RESOURCE_NAME.fullmatch(name) if isinstance(name, str) else None
    if name and not found:
        raise MalformedMessage("Expected a resource name that starts with `tasks/`")
    return (found[1], found[2] or "") if found else ("", "")


def _read_config(value: Json) -> Any:
    config = normalized(value["config"]) if isinstance(value.get("config"), dict) else value
    webhook = WEBHOOK.read(config.get("pushNotificationConfig"))
    if isinstance(webhook, dict):
        task_id, config_id = _ids_in(config.get("name"))
        set_once(webhook, "taskId", task_id)
        set_once(webhook, "taskId", _ids_in(value.get("parent"))[0])
        # For a config without an id, the SDKs put their language's word for null into the name.
        named = None if config_id in ("None", "undefined") else config_id
        webhook["id"] = webhook.get("id") or value.get("configId") or named
    return webhook


def _write_config(config: Json) -> Json:
    name = f"tasks/{config.get('taskId', '')}/pushNotificationConfigs/{config.get('id', '')}"
    return {"name": name, "pushNotificationConfig": WEBHOOK.write(config)}


def _write_wrapped_config(config: Json) -> Json:
    parent = f"tasks/{config.get('taskId', '')}"
    return {"parent": parent, "configId": config.get("id", ""), "config": _write_config(config)}


def _read_task_name(request: Json) -> Json:
    set_once(request, "id", _ids_in(request.get("name"))[0])
    return request


def _also_named(proto_name: str, members: JsonMapping) -> JsonMapping:
    """Also read the member `message` by the proto's own name for it, which is a valid spelling too."""
    renamed = fields(message=(proto_name, SAME)).read
    return objects(lambda value: members.read(renamed(value) if proto_name in value else value), members.write)


def _dialect(raw: JsonMapping, new_config: JsonMapping) -> JsonDialect:
    parts, state = each(_part(raw)), names({"TASK_STATE_CANCELED": "TASK_STATE_CANCELLED"})
    message = fields(parts=("content", parts), referenceTaskIds=(None, SAME))
    members = _also_named("update", fields(state=state, message=message))
    status = objects(lambda value: {"state": "TASK_STATE_UNSPECIFIED"} | members.read(value), members.write)
    artifact = fields(parts=parts)
    task = fields(status=status, artifacts=each(artifact), history=each(message))
    update, chunk = fields(status=status), fields(artifact=artifact)
    event = _also_named("msg", fields(task=task, message=message, statusUpdate=update, artifactUpdate=chunk))
    send = fields(
        message=message, configuration=configuration("pushNotification", blocks_by_default=False), tenant=NO_TENANT
    )
    task_name = objects(_read_task_name, lambda request: {"name": f"tasks/{request['id']}"})
    config = objects(_read_config, _write_config)
    return JsonDialect(
        requests={
            model.SendMessageRequest: sending(_also_named("request", send)),
            model.ListTasksRequest: fields(status=state, tenant=NO_TENANT),
            model.CancelTaskRequest: task_name,
            model.SubscribeToTaskRequest: task_name,
            model.TaskPushNotificationConfig: new_config,
        },
        replies={
            model.SendMessageResponse: event,
            model.StreamResponse: event,
            model.Task: task,
            model.ListTasksResponse: fields(tasks=each(task)),
            model.TaskPushNotificationConfig: config,
            model.ListTaskPushNotificationConfigsResponse: fields(configs=each(config)),
        },
    )


LEGACY_PROTO = _dialect(_ONCE, objects(_read_config, _write_config))
LEGACY_PYTHON = _dialect(_TWICE, objects(_read_config, _write_wrapped_config))
LEGACY_EITHER = _dialect(
    JsonMapping(_read_unambiguous, _write_unambiguous), objects(_read_config, _write_wrapped_config)
)
