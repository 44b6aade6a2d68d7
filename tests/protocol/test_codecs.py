import json

import msgspec
import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2
from a2a.compat.v0_3 import types as legacy
from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import GATEWAY_RPC_CODE, Reason, Refusal
from a2a_gateway.protocol import model
from a2a_gateway.protocol.bindings import WIRE_FORMATS, A2aWireFormat
from a2a_gateway.protocol.codec import A2aHttpRequest
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.error_details import UpstreamRpcError
from a2a_gateway.protocol.operations import GET_TASK, OPERATIONS, SEND, STREAM
from tests.protocol.strategies import for_wire, json_values

LEGACY_RPC, LEGACY_REST = A2aWireFormat("JSONRPC", "0.3"), A2aWireFormat("HTTP+JSON", "0.3")
VALUES = {wire: for_wire(wire) for wire in WIRE_FORMATS}
every_codec = pytest.mark.parametrize(
    ("wire", "python_sdk"), [*((wire, False) for wire in WIRE_FORMATS), (LEGACY_REST, True)], ids=str
)
every_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)


def exactly(value):
    """As JSON, where 1, 1.0 and true differ."""
    return msgspec.json.encode(value)


@every_codec
@every_operation
@settings(max_examples=25)
@given(data=st.data())
def test_a_call_and_its_reply_round_trip(wire, python_sdk, operation, data):
    request, reply = data.draw(VALUES[wire][operation.request_type]), data.draw(VALUES[wire][operation.reply_type])
    client, server = (wire.codec(Limits(), python_sdk=python_sdk) for _ in range(2))
    understood, received = server.read_request(client.write_request(operation, request, "id"))
    if wire.version == "0.3" and isinstance(request, model.SendMessageRequest):
        request.configuration = request.configuration or model.SendMessageConfiguration()
    assert (understood, exactly(received)) == (operation, exactly(request))
    result = client.read_result(operation, 200, server.write_reply(operation, reply))
    assert exactly(client.dialect.read_reply(operation, result)) == exactly(reply)


@settings(max_examples=60)
@given(data=st.data())
def test_what_is_written_for_0_3_fits_the_sdks_own_types(data):
    event = data.draw(VALUES[LEGACY_REST][model.StreamResponse])
    request = data.draw(VALUES[LEGACY_REST][model.SendMessageRequest])
    rpc, rest = LEGACY_RPC.codec(Limits()), LEGACY_REST.codec(Limits(), python_sdk=True)
    assert legacy.SendMessageRequest.model_validate_json(rpc.write_request(SEND, request, "id").body).params
    assert legacy.SendStreamingMessageSuccessResponse.model_validate_json(rpc.write_reply(STREAM, event)).result
    # Strictly, as the 0.3 SDK does: one unknown field fails the call.
    assert ParseDict(
        json.loads(rest.write_request(SEND, request, "id").body), a2a_v0_3_pb2.SendMessageRequest()
    ).request
    assert ParseDict(json.loads(rest.write_reply(STREAM, event)), a2a_v0_3_pb2.StreamResponse()).WhichOneof("payload")


def spoiled(data, value):
    """The same JSON with one member, at any depth, replaced."""
    if not (isinstance(value, dict | list) and value) or not data.draw(st.integers(0, 4)):
        return data.draw(json_values)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = spoiled(data, value[key])
    return value


@every_codec
@given(data=st.data(), operation=st.sampled_from(list(OPERATIONS.values())))
def test_a_value_of_the_wrong_shape_is_refused_or_read_and_never_crashes(wire, python_sdk, operation, data):
    dialect = wire.codec(Limits(), python_sdk=python_sdk).dialect
    request = dialect.write_request(data.draw(VALUES[wire][operation.request_type]))
    reply = msgspec.to_builtins(dialect.write_reply(operation, data.draw(VALUES[wire][operation.reply_type])))
    for read, value, wanted in (
        (dialect.read_request, request, operation.request_type),
        (dialect.read_reply, reply, operation.reply_type | model.Empty if operation.streams else operation.reply_type),
    ):
        try:
            outcome = read(operation, spoiled(data, value))
        except MalformedMessage as error:
            outcome = error
        assert isinstance(outcome, wanted | MalformedMessage)


@every_codec
@pytest.mark.parametrize(
    "reason", [reason for reason in Reason if reason.rpc_code != GATEWAY_RPC_CODE], ids=lambda r: r.name
)
def test_an_error_keeps_its_code_text_and_violations(wire, python_sdk, reason):
    codec = wire.codec(Limits(), python_sdk=python_sdk)
    status, body = codec.write_refusal(Refusal(reason, "Why.", violations={"id": "Bad."}), "decision")
    with pytest.raises(UpstreamRpcError) as raised:
        codec.read_result(GET_TASK, status, body)
    assert (raised.value.code, raised.value.message, raised.value.violations) == (
        reason.rpc_code,
        "Why.",
        {"id": "Bad."},
    )


@pytest.mark.parametrize(("python_sdk", "sent"), [(False, "AP/+"), (True, "QVAvKw=="), (True, "AP/+")])
def test_file_bytes_are_read_as_each_0_3_sdk_writes_them(python_sdk, sent):
    body = {"message": {"messageId": "m", "role": 1, "content": [{"file": {"fileWithBytes": sent}}]}}
    codec = LEGACY_REST.codec(Limits(), python_sdk=python_sdk)
    _, request = codec.read_request(A2aHttpRequest("POST", "/v1/message:send", body=exactly(body)))
    assert request.message.parts[0].raw == "AP/+"
