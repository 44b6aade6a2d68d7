"""Values of the model. `for_wire` leaves out what a version has no place for; the manual lists the same."""

import base64
import typing
from datetime import UTC

from hypothesis import strategies as st

from a2a_gateway.protocol import model

texts = st.text(max_size=6) | st.sampled_from(["kind", "a/b", "..", "x:cancel", "%2F", "a b&c=d#e?", "\u2028"])
ids = texts.filter(bool)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**200), 2**200)
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts | st.just("task_id"), inner, max_size=2),
    max_leaves=4,
)
metadata = st.none() | st.dictionaries(texts, json_values, min_size=1, max_size=2)
states = st.sampled_from(typing.get_args(model.TaskState))
times = st.none() | st.datetimes(timezones=st.just(UTC)).map(lambda time: time.isoformat().replace("+00:00", "Z"))
lengths = st.none() | st.integers(0, 2**31 - 1)


def few(items, least=0):
    return st.lists(items, min_size=least, max_size=2)


def for_wire(wire):
    """A strategy for each request and reply type."""
    is_current, is_legacy_rest = wire.version == "1.0", (wire.binding, wire.version) == ("HTTP+JSON", "0.3")
    new = texts if is_current else st.just("")
    described = {"metadata": metadata, "filename": texts, "media_type": texts}
    plain = described | {"filename": new, "media_type": new}
    parts = few(
        st.builds(model.Part, text=texts, **plain)
        | st.builds(model.Part, data=json_values, **plain)
        | st.builds(model.Part, url=texts, **described)
        | st.builds(model.Part, raw=st.binary(max_size=8).map(lambda raw: base64.b64encode(raw).decode()), **described),
        least=1,
    )
    references = st.just([]) if is_legacy_rest else few(ids)
    roles = st.sampled_from(typing.get_args(model.Role))
    message = st.builds(model.Message, ids, roles, parts, texts, texts, metadata, few(texts), references)
    artifact = st.builds(model.Artifact, ids, parts, texts, texts, metadata, few(texts))
    status = st.builds(model.TaskStatus, states, st.none() | message, times)
    task = st.builds(model.Task, ids, status, texts, few(artifact), few(message), metadata)
    login = st.none() | st.builds(model.AuthenticationInfo, texts, texts)
    config = st.builds(model.TaskPushNotificationConfig, ids, texts, ids, texts, login, new)
    inline = st.builds(model.TaskPushNotificationConfig, ids, texts, new, texts, login)
    configuration = st.builds(model.SendMessageConfiguration, few(texts), st.none() | inline, lengths, st.booleans())
    update = st.builds(model.TaskStatusUpdateEvent, ids, ids, status, metadata)
    chunk = st.builds(model.TaskArtifactUpdateEvent, ids, ids, artifact, st.booleans(), st.booleans(), metadata)
    pages = (st.integers(0, 9), texts) if is_current or is_legacy_rest else (st.just(0), st.just(""))
    tenant = new.filter(lambda text: text != "tasks")  # The spec's own paths are ambiguous for it.
    return {
        model.SendMessageRequest: st.builds(
            model.SendMessageRequest, message, st.none() | configuration, metadata, tenant
        ),
        model.GetTaskRequest: st.builds(model.GetTaskRequest, ids, lengths, tenant),
        model.ListTasksRequest: st.builds(
            model.ListTasksRequest,
            texts,
            states,
            st.none() | st.integers(1, 100),
            texts,
            lengths,
            times,
            st.booleans(),
            tenant,
        ),
        model.CancelTaskRequest: st.builds(
            model.CancelTaskRequest, ids, st.none() if is_legacy_rest else metadata, tenant
        ),
        model.SubscribeToTaskRequest: st.builds(model.SubscribeToTaskRequest, ids, tenant),
        model.TaskPushNotificationConfig: config,
        model.GetTaskPushNotificationConfigRequest: st.builds(
            model.GetTaskPushNotificationConfigRequest, ids, ids, tenant
        ),
        model.ListTaskPushNotificationConfigsRequest: st.builds(
            model.ListTaskPushNotificationConfigsRequest, ids, *pages, tenant
        ),
        model.DeleteTaskPushNotificationConfigRequest: st.builds(
            model.DeleteTaskPushNotificationConfigRequest, ids, ids, tenant
        ),
        model.GetExtendedAgentCardRequest: st.builds(model.GetExtendedAgentCardRequest, tenant),
        model.Task: task,
        model.SendMessageResponse: st.builds(model.SendMessageResponse, task=task)
        | st.builds(model.SendMessageResponse, message=message),
        model.StreamResponse: st.one_of(
            st.builds(model.StreamResponse, **{name: event})
            for name, event in {
                "task": task,
                "message": message,
                "status_update": update,
                "artifact_update": chunk,
            }.items()
        ),
        model.ListTasksResponse: st.builds(
            model.ListTasksResponse, few(task), texts, st.integers(1, 100), st.integers(0, 999)
        ),
        model.ListTaskPushNotificationConfigsResponse: st.builds(
            model.ListTaskPushNotificationConfigsResponse, few(config), pages[1]
        ),
        model.Card: st.builds(model.Card, st.dictionaries(texts, json_values, max_size=2)),
        model.Empty: st.just(model.Empty()),
    }
