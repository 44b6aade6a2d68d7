"""This dialect is A2A 0.3 as its JSON-RPC binding and push notifications write it, with a `kind` on each object."""

import typing
from typing import Any

from a2a_gateway.protocol import model
from a2a_gateway.protocol.dialect import JsonDialect
from a2a_gateway.protocol.json_mapping import SAME, Json, JsonMapping, each, fields, names, normalized, objects, picked

# In 0.3, data is always an object. The official SDKs wrap any other value in one, and mark it with this key.
_WRAPPED = "data_part_compat"


def read_data(data: Any, part: Json) -> Json:
    metadata = part.get("metadata")
    is_marked = isinstance(metadata, dict) and metadata.get(_WRAPPED) is True
    if is_marked and isinstance(data, dict) and list(data) == ["value"] and not isinstance(data["value"], dict):
        rest = {key: member for key, member in part["metadata"].items() if key != _WRAPPED}
        return {"data": data["value"], "metadata": rest or None}
    return {"data": data}


def write_data(part: Json) -> Json:
    if isinstance(part["data"], dict):
        return picked(part, data="data", metadata="metadata")
    return {"data": {"value": part["data"]}, "metadata": part.get("metadata", {}) | {_WRAPPED: True}}


def _read_part(part: Json) -> Json:
    result = picked(part, text="text", metadata="metadata")
    if isinstance(file := part.get("file"), dict):
        result |= picked(normalized(file), bytes="raw", uri="url", name="filename", mimeType="mediaType")
    if "data" in part:
        return result | read_data(part["data"], part)
    return result if result.get("text") or "raw" in result or "url" in result else part


def _write_part(part: Json) -> Json:
    if "data" in part:
        return {"kind": "data"} | write_data(part)
    if "text" in part:
        return {"kind": "text"} | picked(part, text="text", metadata="metadata")
    content = {"bytes": model.standard_base64(part["raw"])} if "raw" in part else {"uri": part["url"]}
    file = content | picked(part, filename="name", mediaType="mimeType")
    return {"kind": "file", "file": file} | picked(part, metadata="metadata")


def _read_authentication(value: Json) -> Json:
    schemes = value.get("schemes")
    scheme = schemes[0] if schemes and isinstance(schemes, list) else ""
    return picked(value, credentials="credentials") | {"scheme": scheme}


def _write_authentication(value: Json) -> Json:
    return picked(value, credentials="credentials") | {"schemes": [value["scheme"]] if "scheme" in value else []}


NO_TENANT = (None, SAME)
WEBHOOK = fields(
    authentication=objects(_read_authentication, _write_authentication), taskId=(None, SAME), tenant=NO_TENANT
)


def configuration(webhook_name: str, *, blocks_by_default: bool) -> JsonMapping:
    members = fields(taskPushNotificationConfig=(webhook_name, WEBHOOK), returnImmediately=(None, SAME))

    def read(value: Json) -> Json:
        blocking = value.get("blocking", blocks_by_default)
        return {**members.read(value), "returnImmediately": not blocking if isinstance(blocking, bool) else blocking}

    return objects(read, lambda value: members.write(value) | {"blocking": not value.get("returnImmediately")})


def sending(members: JsonMapping) -> JsonMapping:
    """Map a send request so that it always has a configuration.

    Without one, some 0.3 agents do not wait as 1.0 does.
    """
    return JsonMapping(members.read, lambda request: members.write({"configuration": {}} | request))


_STATE = names(
    {state: state.removeprefix("TASK_STATE_").lower().replace("_", "-") for state in typing.get_args(model.TaskState)}
    | {"TASK_STATE_UNSPECIFIED": "unknown"}
)
_PARTS = each(objects(_read_part, _write_part))
_ROLE = names({"ROLE_USER": "user", "ROLE_AGENT": "agent"})
_MESSAGE = fields(role=_ROLE, parts=_PARTS, constants={"kind": "message"})
_STATUS = fields(state=_STATE, message=_MESSAGE)
_ARTIFACT = fields(parts=_PARTS)
_TASK = fields(
    status=_STATUS, artifacts=each(_ARTIFACT), history=each(_MESSAGE), constants={"kind": "task", "contextId": ""}
)
_EVENTS = {
    "task": _TASK,
    "message": _MESSAGE,
    "statusUpdate": fields(status=_STATUS, constants={"kind": "status-update"}),
    "artifactUpdate": fields(artifact=_ARTIFACT, constants={"kind": "artifact-update"}),
}


def _read_event(event: Json) -> Json:
    name = model.EVENTS_BY_KIND.get(str(event.get("kind")))
    return {name: _EVENTS[name].read(event)} if name else event


def _write_event(response: Json) -> Any:
    [(name, event)] = response.items()
    return _EVENTS[name].write(event)


def _read_config(value: Json) -> Any:
    webhook = WEBHOOK.read(value.get("pushNotificationConfig"))
    return webhook | {"taskId": value.get("taskId")} if isinstance(webhook, dict) else webhook


_EVENT = objects(_read_event, _write_event)
_CONFIG = objects(
    _read_config, lambda config: {"taskId": config.get("taskId", ""), "pushNotificationConfig": WEBHOOK.write(config)}
)
# In 0.3, `id` is the task's id. In 1.0 it is the config's.
_CONFIG_NAME = fields(taskId=("id", SAME), id=("pushNotificationConfigId", SAME), tenant=NO_TENANT)
_CONFIGURATION = configuration("pushNotificationConfig", blocks_by_default=True)
_PLAIN = fields(tenant=NO_TENANT)

LEGACY_JSON = JsonDialect(
    requests={
        model.SendMessageRequest: sending(fields(message=_MESSAGE, configuration=_CONFIGURATION, tenant=NO_TENANT)),
        model.GetTaskRequest: _PLAIN,
        model.ListTasksRequest: fields(status=_STATE, tenant=NO_TENANT),
        model.CancelTaskRequest: _PLAIN,
        model.SubscribeToTaskRequest: _PLAIN,
        model.TaskPushNotificationConfig: _CONFIG,
        model.GetTaskPushNotificationConfigRequest: _CONFIG_NAME,
        model.ListTaskPushNotificationConfigsRequest: fields(
            taskId=("id", SAME), pageSize=(None, SAME), pageToken=(None, SAME), tenant=NO_TENANT
        ),
        model.DeleteTaskPushNotificationConfigRequest: _CONFIG_NAME,
        model.GetExtendedAgentCardRequest: _PLAIN,
    },
    replies={
        model.SendMessageResponse: _EVENT,
        model.StreamResponse: _EVENT,
        model.Task: _TASK,
        model.ListTasksResponse: fields(tasks=each(_TASK)),
        model.TaskPushNotificationConfig: _CONFIG,
        model.ListTaskPushNotificationConfigsResponse: JsonMapping(
            lambda configs: {"configs": each(_CONFIG).read(configs)}, lambda page: each(_CONFIG).write(page["configs"])
        ),
        model.Empty: JsonMapping(SAME.read, lambda _: None),
    },
)
