import json
import tracemalloc
from urllib.parse import quote

import pytest
from a2a.types import a2a_pb2
from google.protobuf.json_format import MessageToDict, ParseDict
from google.rpc import code_pb2

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol import grpc_binding as codec
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.dialect import CURRENT
from a2a_gateway.protocol.error_details import details_of
from a2a_gateway.protocol.operations import CANCEL, GET_TASK, LIST_TASKS, OPERATIONS, SEND

LIMITS = Limits()
PARTS = [
    {"text": ""},
    {"raw": "+/8=", "filename": "a", "mediaType": "a/b"},
    {"url": "https://a.example/"},
    {"data": None},
    {"data": {"task_id": [3, 1.5, True, "3", {}, []]}, "metadata": {"n": -(2**53)}},
]
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": PARTS, "taskId": "t", "referenceTaskIds": ["r"]}
STATUS = {"state": "TASK_STATE_WORKING", "message": MESSAGE, "timestamp": "2026-03-04T05:06:07.123456789Z"}
TASK = {"id": "t", "status": STATUS, "artifacts": [{"artifactId": "a", "parts": PARTS}], "history": [MESSAGE]}
CONFIG = {"url": "https://a.example/", "id": "c", "taskId": "t", "authentication": {"scheme": "Bearer"}}
SENT = {"message": MESSAGE, "configuration": {"historyLength": 0, "taskPushNotificationConfig": CONFIG}, "tenant": "x"}
CALLS = {
    "SendMessage": (SENT, {"task": TASK}),
    "SendStreamingMessage": (SENT, {"statusUpdate": {"taskId": "t", "contextId": "c", "status": STATUS}}),
    "GetTask": ({"id": "t"}, {"id": "t", "status": {"state": "TASK_STATE_UNSPECIFIED"}}),
    "ListTasks": ({"pageSize": 1}, {"tasks": [], "nextPageToken": "", "pageSize": 1, "totalSize": 0}),
    "CancelTask": ({"id": "t", "metadata": {"n": 3}}, TASK),
    "SubscribeToTask": ({"id": "t"}, {"message": MESSAGE}),
    "CreateTaskPushNotificationConfig": (CONFIG, CONFIG),
    "GetTaskPushNotificationConfig": ({"taskId": "t", "id": "c"}, CONFIG),
    "ListTaskPushNotificationConfigs": ({"taskId": "t"}, {"configs": [CONFIG], "nextPageToken": ""}),
    "DeleteTaskPushNotificationConfig": ({"taskId": "t", "id": "c"}, {}),
    "GetExtendedAgentCard": ({}, {"name": "a", "capabilities": {"streaming": False}}),
}


def with_data(data):
    return {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"data": data}]}}


def as_the_sdk_sends(data):
    return ParseDict(with_data(data), a2a_pb2.SendMessageRequest()).SerializeToString()


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def same_json(content, value):
    """Compare as text, in which 3 and 3.0 differ."""
    return json.dumps(json.loads(content), sort_keys=True) == json.dumps(value, sort_keys=True)


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_request_and_its_reply_come_back_as_they_were(name):
    operation, (request, reply) = OPERATIONS[name], CALLS[name]
    content = codec.write_request(operation, codec.as_json(CURRENT.read_request(operation, request)))
    assert same_json(codec.as_json(codec.read_request(operation, LIMITS, content)), request)
    content = codec.write_reply(operation, codec.as_json(CURRENT.read_reply(operation, reply)))
    assert same_json(codec.as_json(CURRENT.read_reply(operation, codec.read_result(operation, LIMITS, content))), reply)


@pytest.mark.parametrize(
    ("fits", "does_not", "fault"),
    [
        (2**53, 2**53 + 1, r"\$.message.parts\[0\].data has an integer"),
        ({"secret": [-(10**20)]}, {"secret": [-(10**400)]}, r"\$.message.parts\[0\].data has an integer"),
        (nested(31), nested(34), "nests deeper"),
        (nested(31), nested(200), "nests deeper"),
    ],
)
def test_what_protobuf_cannot_carry_is_refused_in_both_directions(fits, does_not, fault):
    content = codec.write_request(SEND, json.dumps(with_data(fits)).encode())
    assert codec.read_request(SEND, LIMITS, content).message.parts[0].data == fits
    for write, reason in [(codec.write_request, "INVALID_PARAMS"), (codec.write_reply, "INVALID_AGENT_RESPONSE")]:
        with pytest.raises(Refusal, match=fault) as refused:
            write(SEND, json.dumps(with_data(does_not)).encode())
        assert refused.value.reason.name == reason
        assert "secret" not in refused.value.cause


@pytest.mark.parametrize(
    ("content", "reason", "fault"),
    [
        (b"\xff", Reason.PARSE_ERROR, "not a protobuf SendMessageRequest"),
        (b"\x0a\x01\xff", Reason.PARSE_ERROR, "not a protobuf SendMessageRequest"),
        (b"\x12" + b"\xff" * 99, Reason.PARSE_ERROR, "not a protobuf SendMessageRequest"),
        (as_the_sdk_sends(float("nan")), Reason.PARSE_ERROR, "not finite"),
        (b"", Reason.INVALID_PARAMS, "message"),
        (as_the_sdk_sends(nested(5)), Reason.TOO_LARGE, "json_depth"),
        (as_the_sdk_sends([None] * 12), Reason.TOO_LARGE, "json_values"),
        (as_the_sdk_sends([None] * 99), Reason.TOO_LARGE, "json_values"),
    ],
)
def test_a_bad_request_is_refused_with_its_fault(content, reason, fault):
    limits = Limits(json_depth=8, json_values=20)
    assert codec.read_request(SEND, limits, as_the_sdk_sends([nested(3), 1.5, "x" * 99]))
    with pytest.raises(Refusal, match=fault) as refused:
        codec.read_request(SEND, limits, content)
    assert refused.value.reason is reason


def test_too_many_values_are_refused_before_any_is_built():
    empty_tasks = b"\x0a\x00" * 100_000
    tracemalloc.start()
    with pytest.raises(MalformedMessage, match="json_values"):
        codec.read_result(LIST_TASKS, Limits(json_values=1000), empty_tasks)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(empty_tasks)


@pytest.mark.parametrize(
    ("reason", "code"),
    [
        (Reason.TASK_NOT_FOUND, "NOT_FOUND"),
        (Reason.TASK_NOT_CANCELABLE, "FAILED_PRECONDITION"),
        (Reason.PUSH_NOTIFICATION_NOT_SUPPORTED, "FAILED_PRECONDITION"),
        (Reason.UNSUPPORTED_OPERATION, "FAILED_PRECONDITION"),
        (Reason.CONTENT_TYPE_NOT_SUPPORTED, "INVALID_ARGUMENT"),
        (Reason.INVALID_AGENT_RESPONSE, "INTERNAL"),
        (Reason.EXTENDED_AGENT_CARD_NOT_CONFIGURED, "FAILED_PRECONDITION"),
        (Reason.EXTENSION_SUPPORT_REQUIRED, "FAILED_PRECONDITION"),
        (Reason.VERSION_NOT_SUPPORTED, "FAILED_PRECONDITION"),
        (Reason.INVALID_PARAMS, "INVALID_ARGUMENT"),
        (Reason.METHOD_NOT_FOUND, "UNIMPLEMENTED"),
    ],
)
def test_an_a2a_error_has_the_specs_code_and_the_details_of_the_other_bindings(reason, code):
    refusal = Refusal(reason, "No.", metadata={"a": "b"}, violations={"id": "empty"})
    status = codec.write_refusal(refusal, "d")
    assert code_pb2.Code.Name(status.code) == code
    assert MessageToDict(status)["details"] == details_of(refusal, "d")
    read = codec.read_error(
        GET_TASK, CURRENT.read_request(GET_TASK, {"id": "t"}), status.code, "No.", status.SerializeToString()
    )
    assert (read.code, read.violations) == (reason.rpc_code, {"id": "empty"})


@pytest.mark.parametrize("count", [1, 500])
def test_a_long_refusal_fits_a_trailer_and_says_that_it_was_cut(count):
    texts = {f"{number}" + "é" * 5000: "é" * 5000 for number in range(count)}
    status = codec.write_refusal(Refusal(Reason.SCHEMA_VIOLATION, "é" * 5000, metadata=texts, violations=texts), "d")
    assert status.ByteSize() * 4 / 3 + len(quote(status.message)) < 7200
    info = MessageToDict(status)["details"][0]
    assert status.message.endswith("[cut short]")
    assert (info["reason"], info["metadata"]["decisionId"], info["metadata"]["cutShort"]) == (
        "SCHEMA_VIOLATION",
        "d",
        "true",
    )


@pytest.mark.parametrize(
    ("operation", "code", "reason"),
    [
        (GET_TASK, "NOT_FOUND", Reason.TASK_NOT_FOUND),
        (LIST_TASKS, "NOT_FOUND", Reason.INTERNAL_ERROR),
        (CANCEL, "FAILED_PRECONDITION", Reason.TASK_NOT_CANCELABLE),
        (GET_TASK, "UNIMPLEMENTED", Reason.UNSUPPORTED_OPERATION),
        (GET_TASK, "UNAUTHENTICATED", None),
        (GET_TASK, "UNAVAILABLE", None),
    ],
)
def test_an_error_without_readable_details_is_known_by_its_code(operation, code, reason):
    request = CURRENT.read_request(operation, {"id": "t"})
    error = codec.read_error(operation, request, code_pb2.Code.Value(code), "No.", b"\xff")
    assert (error and error.code) == (reason and reason.rpc_code)
