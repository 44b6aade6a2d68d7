"""This module rewrites a reply that does not fit the model, in any mix of A2A's dialects, as the JSON of A2A 1.0.

A value that it cannot repair is passed on unchanged, for the model to refuse.
"""

import contextlib
import hashlib
import re
import typing
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from a2a_gateway.protocol import model
from a2a_gateway.protocol.json_mapping import Json, normalized, picked

_CONTENTS = ("text", "raw", "url", "data")
_PART_LABELS = frozenset({"kind", "type", "metadata", "filename", "mediaType", "mimeType"})
_NO_CONTENT = frozenset({"kind", "type", "taskId", "contextId", "timestamp", "final"})
_STATES = {state.removeprefix("TASK_STATE_").replace("_", ""): state for state in typing.get_args(model.TaskState)}
_STATES["CANCELLED"] = "TASK_STATE_CANCELED"
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_FIRST_EPOCH_MILLISECOND = 10**11  # As seconds, this is the year 5138.


def repaired(value: Any, reply_type: type[model.Reply]) -> Any:
    """Return a reply's JSON in the form that the model expects. Raises MalformedMessage."""
    if not isinstance(value, dict):
        return value
    value = normalized(value)
    if reply_type is model.Task:
        return _task(value["task"] if list(value) == ["task"] else value)
    if reply_type is model.ListTasksResponse:  # ProtoJSON leaves out a member that has its default.
        return (
            {"nextPageToken": "", "pageSize": 0, "totalSize": 0} | value | {"tasks": _each(_task, value.get("tasks"))}
        )
    if not issubclass(reply_type, model.SendMessageResponse):
        return value
    if name := _name_of_bare_event(value):
        value = {name: value}
    return {name: _EVENTS[name](event) for name, event in value.items() if name in _EVENTS}


def is_keep_alive(event: Any) -> bool:
    """Return whether a stream's event has nothing for the caller, as `{}` and `{"kind": "heartbeat"}` have not."""
    return isinstance(event, dict) and normalized(event).keys() <= _NO_CONTENT and not _name_of_bare_event(event)


def repaired_timestamp(value: Any) -> str | None:
    """Return an ISO 8601 or Unix time in UTC, or None if it is neither. A time without a zone is read as UTC."""
    with contextlib.suppress(ValueError, OverflowError, OSError):
        if isinstance(value, str):
            return model.in_utc(value.partition("[")[0].upper())  # Java appends the zone's name.
        if type(value) in (int, float):
            seconds = value / 1000 if value >= _FIRST_EPOCH_MILLISECOND else value
            return model.in_utc(datetime.fromtimestamp(seconds, UTC).isoformat())
    return None


def _name_of_bare_event(event: Json) -> str | None:
    """Return 1.0's name for an event that is not wrapped in a member of that name, by its `kind` or its members."""
    if event.keys() & _EVENTS.keys() and "status" not in event:
        return None
    if name := model.EVENTS_BY_KIND.get(str(event.get("kind"))):
        return name
    if "artifact" in event:
        return "artifactUpdate"
    if "status" in event:
        return "statusUpdate" if "taskId" in event or "id" not in event else "task"
    return "message" if "parts" in event else None


def _for_objects(repair: Callable[[Json], Json]) -> Callable[[Any], Any]:
    """Give `repair` only objects, with their keys in camel case, without nulls, and with metadata that is an object."""

    def apply(value: Any) -> Any:
        if not isinstance(value, dict) and value != []:  # PHP and Lua write an empty object as a list.
            return value
        value = normalized(value or {})
        if not isinstance(metadata := value.get("metadata", {}), dict):
            value["metadata"] = None if metadata in ("", []) else {"value": metadata}
        return repair(value)

    return apply


def _each(repair: Callable[[Any], Any], items: Any) -> Any:
    return [repair(item) for item in items if item is not None] if isinstance(items, list) else items or []


def _as_text(value: Any) -> Any:
    return msgspec.json.encode(value).decode() if isinstance(value, int | float) else value


def _parts(parts: Any) -> Any:
    return [each for split in _each(_split_part, parts) for each in split] if isinstance(parts, list) else parts or []


def _split_part(part: Any) -> list[Any]:
    """Return a part for each kind of content that this part has."""
    has_null_data, part = isinstance(part, dict) and part.get("data", ...) is None, _flat_part(part)
    if not isinstance(part, dict):
        return [part]
    given = [name for name in _CONTENTS if name in part]
    # An encoder that writes every field gives the unused ones their empty values.
    contents = {name: part[name] for name in [name for name in given if part[name] != ""] or given[:1]}
    if not contents and part.keys() - _PART_LABELS:
        return [part]
    labels = picked(part, metadata="metadata", filename="filename", mimeType="mediaType", mediaType="mediaType")
    contents = contents or ({"data": None} if has_null_data else {"text": ""})
    return [labels | {name: content} for name, content in contents.items()]


@_for_objects
def _flat_part(part: Json) -> Json:
    if isinstance(file := part.get("file"), dict):
        part = picked(normalized(file), bytes="raw", uri="url", name="filename", mimeType="mediaType") | part
    if isinstance(raw := part.get("raw"), str):
        part["raw"] = raw.replace("\n", "").replace("\r", "")
    return part | {"text": _as_text(part["text"])} if "text" in part else part


@_for_objects
def _message(message: Json) -> Json:
    is_users = str(message.get("role")).upper() in ("1", "USER", "ROLE_USER", "HUMAN")
    parts = _parts(message.get("parts") or message.get("content"))
    # A made-up id depends only on the message, so that every reader of a task sees the same one.
    name = _as_text(message.get("messageId", "")) or hashlib.sha256(msgspec.json.encode(message)).hexdigest()[:32]
    if not parts and message.keys() <= model.FIELD_NAMES | {"content"} and "text" not in message:
        parts = [{"text": ""}]
    references = message.get("referenceTaskIds", [])
    return message | {
        "messageId": name,
        "role": "ROLE_USER" if is_users else "ROLE_AGENT",
        "parts": parts,
        "referenceTaskIds": [each for each in references if each] if isinstance(references, list) else references,
    }


@_for_objects
def _status(status: Json) -> Json:
    state = status.get("state")
    if not (type(state) is int and 0 <= state < len(typing.get_args(model.TaskState))):
        state = _STATES.get(re.sub("[^A-Z]", "", str(state).upper()).removeprefix("TASKSTATE"), _STATES["UNSPECIFIED"])
    message = _message(status.get("message") or None)
    return {"state": state, "message": message, "timestamp": repaired_timestamp(status.get("timestamp"))}


@_for_objects
def _artifact(artifact: Json) -> Json:
    name = _as_text(artifact.get("artifactId", "")) or f"artifact-{artifact.get('index', 0)}"
    return artifact | {"artifactId": name, "parts": _parts(artifact.get("parts"))}


@_for_objects
def _task(task: Json) -> Json:
    if isinstance(artifacts := task.get("artifacts"), list):
        artifacts = [each | {"index": at} if isinstance(each, dict) else each for at, each in enumerate(artifacts)]
    history = _each(_message, task.get("history"))
    return task | {
        "status": _status(task.get("status", {})),
        "artifacts": _each(_artifact, artifacts),
        "history": history,
    }


@_for_objects
def _status_update(update: Json) -> Json:
    return {"taskId": "", "contextId": ""} | update | _flags(update) | {"status": _status(update.get("status", {}))}


@_for_objects
def _artifact_update(update: Json) -> Json:
    artifact = _artifact(update.get("artifact", {}))
    return {"taskId": "", "contextId": ""} | update | _flags(update) | {"artifact": artifact}


def _flags(update: Json) -> Json:
    flags = picked(update, append="append", lastChunk="lastChunk", final="final")
    return {name: _BOOLEANS.get(str(flag).lower(), flag) for name, flag in flags.items()}


_EVENTS = {"task": _task, "message": _message, "statusUpdate": _status_update, "artifactUpdate": _artifact_update}
