import copy
import json
import re

import msgspec
import pytest
from a2a import types
from a2a.compat.v0_3 import types as legacy
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol import model
from a2a_gateway.protocol.bindings import A2aWireFormat
from a2a_gateway.protocol.codec import A2aHttpRequest
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.dialect import CURRENT
from a2a_gateway.protocol.error_details import UpstreamRpcError
from a2a_gateway.protocol.legacy_json import LEGACY_JSON
from a2a_gateway.protocol.legacy_proto import LEGACY_PROTO
from a2a_gateway.protocol.operations import EXTENDED_CARD, GET_TASK, LIST_TASKS, SEND, STREAM

both_versions = pytest.mark.parametrize("dialect", [CURRENT, LEGACY_JSON], ids=["1.0", "0.3"])
IDS = {"taskId": "t", "contextId": "c"}
WORKING = {"state": "TASK_STATE_WORKING"}
SAID = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "hi"}]}


def read(dialect, value, operation=STREAM):
    return msgspec.to_builtins(dialect.read_reply(operation, value))


def read_status(dialect, **status):
    return read(dialect, {"id": "t", "status": WORKING | status}, GET_TASK)["status"]


@both_versions
@pytest.mark.parametrize(
    ("sent", "delivered"),
    [
        ("2026-03-04T05:06:07.123456", "2026-03-04T05:06:07.123456Z"),
        ("2026-03-04T01:06:07.123456789+02:00", "2026-03-03T23:06:07.123456789Z"),
        ("2026-03-04T05:06:07.1234567+00:00", "2026-03-04T05:06:07.1234567Z"),
        ("2026-03-04T05:06:07.1234567891Z", "2026-03-04T05:06:07.123456789Z"),
        ("2026-03-04 05:06:07-0530", "2026-03-04T10:36:07Z"),
        ("2026-03-04t05:06:07z", "2026-03-04T05:06:07Z"),
        ("2026-03-04T05:06+01:00[Europe/Paris]", "2026-03-04T04:06:00Z"),
        ("0001-01-01T00:00:00", "0001-01-01T00:00:00Z"),
        (1772600767, "2026-03-04T05:06:07Z"),
        (1772600767500, "2026-03-04T05:06:07.500000Z"),
        ("0001-01-01T00:00:00+02:00", None),
        ("", None),
        ("soon", None),
    ],
)
def test_a_timestamp_is_delivered_in_utc_with_its_fraction(dialect, sent, delivered):
    assert read_status(dialect, timestamp=sent).get("timestamp") == delivered


@both_versions
@pytest.mark.parametrize(
    ("spellings", "state"),
    [
        (["input-required", "input_required", "InputRequired", "TASK_STATE_INPUT_REQUIRED", 6], "INPUT_REQUIRED"),
        (["canceled", "cancelled", "TASK_STATE_CANCELLED", "TaskState.canceled"], "CANCELED"),
        (["unknown", "UNRECOGNIZED", "paused", "", None, 99], "UNSPECIFIED"),
    ],
)
def test_a_state_is_read_in_any_spelling(dialect, spellings, state):
    assert {read_status(dialect, state=each)["state"] for each in spellings} == {f"TASK_STATE_{state}"}


@both_versions
@pytest.mark.parametrize(
    ("roles", "role"),
    [(["user", "USER", "ROLE_USER", 1], "ROLE_USER"), (["agent", "assistant", None, 0], "ROLE_AGENT")],
)
def test_the_users_role_stays_the_users_in_any_spelling(dialect, roles, role):
    assert {read_status(dialect, message=SAID | {"role": each})["message"]["role"] for each in roles} == {role}


@both_versions
@pytest.mark.parametrize(
    ("sent", "delivered"),
    [
        ([], [{"text": ""}]),
        ([{"kind": "text"}], [{"text": ""}]),
        ([None, {"type": "text", "text": 7}], [{"text": "7"}]),
        ([{"text": "a", "raw": None, "url": None, "data": None}], [{"text": "a"}]),
        ([{"text": "a", "data": {"b": 1}}], [{"text": "a"}, {"data": {"b": 1}}]),
        ([{"kind": "file", "file": {"bytes": "aGVs\r\nbG8=", "name": "f"}}], [{"raw": "aGVsbG8=", "filename": "f"}]),
        ([{"url": "https://a.example", "mediaType": "a/b"}], [{"url": "https://a.example", "mediaType": "a/b"}]),
        ([{"text": "", "url": "https://a.example"}], [{"url": "https://a.example"}]),
        ([{"text": "a", "metadata": "b"}], [{"text": "a", "metadata": {"value": "b"}}]),
    ],
)
def test_no_content_of_a_part_is_lost(dialect, sent, delivered):
    assert read_status(dialect, message=SAID | {"parts": sent})["message"]["parts"] == delivered


@both_versions
@pytest.mark.parametrize(
    ("name", "kind", "event"),
    [
        ("task", "task", {"id": "t", "status": WORKING}),
        ("message", "message", SAID),
        ("statusUpdate", "status-update", IDS | {"status": WORKING}),
        ("artifactUpdate", "artifact-update", IDS | {"artifact": {"artifactId": "a", "parts": [{"text": "hi"}]}}),
    ],
)
def test_an_event_is_read_wrapped_or_bare_and_with_or_without_its_kind(dialect, name, kind, event):
    for sent in (event, event | {"kind": kind}, {name: event}, {name: event | {"kind": kind}}):
        assert read(dialect, sent) == {name: event}


@both_versions
def test_what_an_encoder_leaves_out_is_filled_in(dialect):
    sent = {"id": "t", "artifacts": [{}, {}], "history": [{"parts": [{"text": text}]} for text in "ab"]}
    task = read(dialect, {"task": sent}, GET_TASK)
    assert task["status"] == {"state": "TASK_STATE_UNSPECIFIED"}
    assert [each["artifactId"] for each in task["artifacts"]] == ["artifact-0", "artifact-1"]
    assert len({each["messageId"] for each in task["history"]}) == 2
    assert read(dialect, sent, GET_TASK) == task
    assert read(dialect, {}, LIST_TASKS) == {"tasks": [], "nextPageToken": "", "pageSize": 0, "totalSize": 0}


@both_versions
@pytest.mark.parametrize("event", [{}, {"kind": "heartbeat"}, {"type": "ping", "timestamp": 1}])
def test_an_event_without_content_is_a_keep_alive_only_in_a_stream(dialect, event):
    assert dialect.read_reply(STREAM, event) == model.Empty()
    with pytest.raises(MalformedMessage):
        dialect.read_reply(SEND, event)


@both_versions
@pytest.mark.parametrize(
    ("event", "fault"),
    [
        ({"task": {"status": WORKING}}, "at $.task, object missing required field `id`"),
        ({"task": {"id": ["private"]}}, "at $.task.id, expected `str`, got `array`"),
        ({"task": {"id": "private" * 80}}, "at $.task.id, expected `str` of length <= 512"),
        ({"task": {"id": "t", "status": "private"}}, "at $.task.status, expected `object`, got `str`"),
        ({"message": SAID | {"taskId": "a", "task_id": "b"}}, "two members are the same field, `taskId`"),
        ({"message": SAID | {"parts": [{"kind": "video", "private": 1}]}}, "parts[0], expected exactly one of text"),
        ({"message": SAID | {"parts": [{"raw": "private!"}]}}, "at $.message.parts[0], expected base64 in raw"),
        ({"message": {"text": "private"}}, "at $.message.parts, expected `array` of length >= 1"),
        ({"kind": "thought", "private": 1}, "at $, expected exactly one of task, message"),
        ({"task": {"id": "t"}, "message": SAID}, "at $, expected exactly one of task, message"),
        ({"task": {"private_a": 1, "privateA": 2}}, "two members are the same field"),
    ],
)
def test_what_is_ambiguous_or_cannot_be_carried_is_refused_in_our_own_words(dialect, event, fault):
    with pytest.raises(MalformedMessage) as raised:
        dialect.read_reply(STREAM, event)
    assert fault in raised.value.fault
    assert "private" not in raised.value.fault


def test_0_3_over_http_json_may_use_the_protos_own_names():
    sent = {"message_id": "m", "role": "ROLE_AGENT", "content": [{"text": "hi"}]}
    assert read(LEGACY_PROTO, {"msg": sent}) == {"message": SAID}
    assert read_status(LEGACY_PROTO, update=sent)["message"] == SAID


def result_in(body, operation=GET_TASK):
    codec = A2aWireFormat("JSONRPC", "1.0").codec(Limits())
    codec.write_request(GET_TASK, model.GetTaskRequest("t"), "7")
    return codec.read_result(operation, 200, body)


@pytest.mark.parametrize(
    ("sent", "delivered"),
    [
        (b'[NaN, -Infinity, "NaN"]', ["NaN", "-Infinity", "NaN"]),
        (rb'["\ud83d", "\ude00 \ud83d\ude00", "\\ud83d", "\\\ud83d"]', ["\ufffd", "\ufffd 😀", r"\ud83d", "\\\ufffd"]),
        (b'"caf\xe9"', "caf\ufffd"),
    ],
)
def test_json_that_common_encoders_write_is_read_except_in_a_card(sent, delivered):
    body = b'{"jsonrpc": "2.0", "id": "7", "result": %s}' % sent
    assert result_in(body) == delivered
    with pytest.raises(MalformedMessage, match="not valid JSON"):
        result_in(body, EXTENDED_CARD)


@pytest.mark.parametrize("envelope", [b"", b'"id": null,', b'"id": "7", "error": null,', b'"error": {},'])
def test_an_incomplete_json_rpc_envelope_is_read(envelope):
    assert result_in(b'{%s "result": 1}' % envelope) == 1


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (b'{"id": "8", "result": 1}', "`id` is that of another request"),
        (b'{"id": "7"}', "neither `result` nor `error`"),
        (b'{"result": {"a": NaN, "taskId": 1, "taskId": 2}}', "the key `taskId` twice"),
        (rb'{"result": {"\ud800": 1, "\ud801": 2}}', "has a key twice"),
        (b'{"result": [NaN', r"not valid JSON \(.*line 1, column 16"),
    ],
)
def test_an_envelope_that_readers_could_disagree_on_is_refused(body, fault):
    with pytest.raises(MalformedMessage, match=fault):
        result_in(body)


@pytest.mark.parametrize("error", [b'"It broke."', b'{"message": "It broke."}', b'{"code": "BROKEN"}, "result": 1'])
def test_an_error_of_any_shape_is_the_agents_failure(error):
    with pytest.raises(UpstreamRpcError) as raised:
        result_in(b'{"id": "7", "error": %s}' % error)
    assert raised.value.code == Reason.INTERNAL_ERROR.rpc_code


def test_a_callers_request_is_not_repaired():
    codec = A2aWireFormat("HTTP+JSON", "1.0").codec(Limits())

    def read_message(**fields):
        body = json.dumps({"message": SAID | fields}).encode()
        return codec.read_request(A2aHttpRequest("POST", "/message:send", body=body))[1].message

    assert read_message().message_id == "m"
    for fields in ({"parts": []}, {"role": "user"}, {"messageId": ""}, {"metadata": {"a": float("nan")}}):
        with pytest.raises(Refusal, match=r"Invalid params|not valid JSON"):
            read_message(**fields)


PARTS = [
    {"text": "kept text", "metadata": {"a": 1}},
    {"data": {"kept data": 1}},
    {"raw": "a2VwdA==", "filename": "f", "mediaType": "a/b"},
    {"url": "https://kept.example"},
]
MESSAGE = SAID | IDS | {"parts": PARTS, "extensions": ["urn:a"], "referenceTaskIds": ["r"], "metadata": {"a": 1}}
STATUS = WORKING | {"timestamp": "2026-03-04T05:06:07Z", "message": SAID}
ARTIFACT = {"artifactId": "a", "name": "n", "description": "d", "parts": PARTS[:1], "extensions": ["urn:a"]}
EVENTS = [
    {"task": {"id": "t", "contextId": "c", "status": STATUS, "artifacts": [ARTIFACT], "history": [SAID]}},
    {"message": MESSAGE},
    {"statusUpdate": IDS | {"status": STATUS, "metadata": {"a": 1}}},
    {"artifactUpdate": IDS | {"artifact": ARTIFACT, "append": True, "lastChunk": True}},
]
ABSENT = object()


def variants(node, path=()):
    """Yield copies of a value in which one member is missing, empty, or another value of its type."""
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        others = {str: ["", "other", 0, 7], bool: [False, "true", 1, 0], dict: [{}, []], list: [[]], int: []}
        changes = [((*path, key), each) for each in (ABSENT, None, *others[type(node[key])])]
        for place, member in (*changes, *variants(node[key], (*path, key))):
            changed = copy.copy(node)
            changed[key] = member
            if member is ABSENT:
                del changed[key]
            yield place, changed


def read_by_sdk(dialect, event):
    """Return the event as the SDK's client for that version understands it, or None."""
    try:
        if dialect is CURRENT:
            return MessageToDict(ParseDict(event, types.StreamResponse(), ignore_unknown_fields=True))
        return legacy.SendStreamingMessageSuccessResponse(id=1, result=event).result.model_dump(mode="json")
    except (ParseError, ValueError, TypeError):
        return None


@both_versions
def test_what_the_official_client_reads_is_read_and_written_in_correct_form(dialect):
    compared, refused = 0, set()
    for whole in EVENTS:
        written = msgspec.to_builtins(dialect.write_reply(STREAM, CURRENT.read_reply(STREAM, whole)))
        for place, event in variants(written):
            if not (theirs := read_by_sdk(dialect, event)):
                continue
            compared += 1
            try:
                reply = dialect.read_reply(STREAM, event)
            except MalformedMessage as error:
                refused.add(error.fault)
                continue
            ours = msgspec.to_builtins(reply)
            assert ParseDict(ours, types.StreamResponse()).WhichOneof("payload"), place
            assert read_by_sdk(LEGACY_JSON, LEGACY_JSON.write_reply(STREAM, reply)), place
            for content in ("kept text", "kept data", "a2VwdA==", "kept.example"):
                assert content in str(ours) or content not in str(theirs), place
    assert compared > 150
    # The SDK reads a task without an id, and takes bytes that are not base64 without looking.
    assert [fault for fault in refused if not re.search(r"task\.id,|field `id`|base64 in raw", fault)] == []
