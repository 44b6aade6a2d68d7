"""This module implements A2A's gRPC binding (A2A §10), on the SDK's protobuf messages and without grpcio.

It needs a2a-sdk 1.x, so only the code that serves or calls gRPC imports it.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from a2a.types import a2a_pb2
from google.protobuf import json_format, message_factory
from google.protobuf.message import DecodeError, Message
from google.rpc import code_pb2, error_details_pb2, status_pb2

from a2a_gateway._lib.strict_json import JsonOverLimit
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal, over_limit
from a2a_gateway.protocol import model
from a2a_gateway.protocol.codec import invalid_params
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.dialect import CURRENT
from a2a_gateway.protocol.error_details import UpstreamRpcError, code_in, details_of, message_with_reason, status_name
from a2a_gateway.protocol.operations import CANCEL, OPERATIONS, A2aOperation
from a2a_gateway.protocol.protobuf_json import ProtobufError, from_protobuf, to_protobuf

STATUS_DETAILS = "grpc-status-details-bin"
OFF_LOOP_BYTES = 4096
"""The size from which to convert a message in a thread. Protobuf's JSON mapping is far slower than a JSON parser."""

_MessageTypes = Mapping[A2aOperation, type[Message]]

_SERVICE = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"]
METHOD_PATHS = {operation: f"/{_SERVICE.full_name}/{name}" for name, operation in OPERATIONS.items()}
_METHODS = {operation: _SERVICE.methods_by_name[name] for name, operation in OPERATIONS.items()}
REQUESTS = {operation: message_factory.GetMessageClass(method.input_type) for operation, method in _METHODS.items()}
REPLIES = {operation: message_factory.GetMessageClass(method.output_type) for operation, method in _METHODS.items()}

# Clients drop trailers over 8 KiB. Those hold the status in base64, and its message again in percent-encoding.
_STATUS_BYTES, _MESSAGE_BYTES = 3000, 1000
_CUT_SHORT = " [cut short]"
_DETAIL_TYPES = (error_details_pb2.ErrorInfo.DESCRIPTOR, error_details_pb2.BadRequest.DESCRIPTOR)
# An error without a reason is identified by its status alone. Any other status is about the connection or the login.
_BY_STATUS = {
    code_pb2.INVALID_ARGUMENT: Reason.INVALID_PARAMS,
    code_pb2.NOT_FOUND: Reason.TASK_NOT_FOUND,
    code_pb2.FAILED_PRECONDITION: Reason.UNSUPPORTED_OPERATION,
    code_pb2.UNIMPLEMENTED: Reason.UNSUPPORTED_OPERATION,
    **dict.fromkeys(
        (code_pb2.INTERNAL, code_pb2.UNKNOWN, code_pb2.ABORTED, code_pb2.ALREADY_EXISTS, code_pb2.OUT_OF_RANGE),
        Reason.INTERNAL_ERROR,
    ),
    code_pb2.DATA_LOSS: Reason.INTERNAL_ERROR,
}


def as_json(message: model.Request | model.Reply) -> bytes:
    """Return what `write_request` and `write_reply` take. This step is quick, and its size tells how slow they are."""
    return msgspec.json.encode(message.content if isinstance(message, model.Card) else message)


def read_request(operation: A2aOperation, limits: Limits, content: bytes) -> model.Request:
    """Parse a caller's request. Raises Refusal."""
    try:
        return CURRENT.read_request(operation, from_protobuf(content, REQUESTS[operation], limits))
    except JsonOverLimit as error:
        raise over_limit("The request", error.limit_name, error.limit) from None
    except ProtobufError as error:
        raise Refusal(Reason.PARSE_ERROR, f"The request cannot be read: {error}.") from None
    except MalformedMessage as error:
        raise invalid_params(operation, error) from None


def write_reply(operation: A2aOperation, reply_json: bytes) -> bytes:
    """Return a reply for a caller. Raises Refusal if protobuf cannot carry it unchanged."""
    try:
        return to_protobuf(msgspec.json.decode(reply_json), REPLIES[operation])
    except ProtobufError as error:
        message = f"gRPC cannot carry the reply: {error}. The call took effect; JSON-RPC and HTTP+JSON can carry it."
        raise Refusal(Reason.INVALID_AGENT_RESPONSE, message, cause=f"not for gRPC: {error}") from None


def write_refusal(refusal: Refusal, decision_id: str) -> status_pb2.Status:
    """Return a refusal's status. One that is too large for a trailer is cut short, and says so."""
    # gRPC's own clients, such as those for reflection, expect this code for a method that is not served.
    name = "UNIMPLEMENTED" if refusal.reason is Reason.METHOD_NOT_FOUND else status_name(refusal.reason)
    message = _shortened(message_with_reason(refusal), _MESSAGE_BYTES).strip()
    status = status_pb2.Status(code=code_pb2.Code.Value(name), message=message)
    for most_items, most_bytes in ((None, None), (8, 100), (0, 0)):
        status.ClearField("details")
        brief = refusal if most_items is None or most_bytes is None else _brief(refusal, most_items, most_bytes)
        if json_format.ParseDict({"details": details_of(brief, decision_id)}, status).ByteSize() <= _STATUS_BYTES:
            break
    return status


def write_request(operation: A2aOperation, request_json: bytes, types: _MessageTypes = REQUESTS) -> bytes:
    """Return a request for an agent. Raises Refusal if protobuf cannot carry it unchanged."""
    try:
        return to_protobuf(msgspec.json.decode(request_json), types[operation])
    except ProtobufError as error:
        message = f"The agent speaks gRPC, which cannot carry this request: {error}."
        raise Refusal(Reason.INVALID_PARAMS, message, cause=f"not for gRPC: {error}") from None


def read_result(operation: A2aOperation, limits: Limits, content: bytes, types: _MessageTypes = REPLIES) -> Any:
    """Return the JSON of an agent's reply or event, for its version's dialect to read.

    Raises a MalformedMessage that quotes none of the agent's text.
    """
    try:
        # A card's signature is over the form without defaults.
        return from_protobuf(content, types[operation], limits, with_defaults=operation.reply_type is not model.Card)
    except JsonOverLimit as excess:
        raise MalformedMessage(f"it is over the limit {excess.limit_name} ({excess.limit})") from None
    except ProtobufError as error:
        raise MalformedMessage(str(error)) from None


def read_error(
    operation: A2aOperation, request: model.Request, code: int, message: str, status: bytes
) -> UpstreamRpcError | None:
    """Return the A2A error in an agent's status code and STATUS_DETAILS trailer.

    Return None if the code is about the connection, the gateway's login or the agent's load.
    """
    if (reason := _BY_STATUS.get(code)) is None:
        return None
    if operation is CANCEL and code == code_pb2.FAILED_PRECONDITION:
        reason = Reason.TASK_NOT_CANCELABLE
    elif reason is Reason.TASK_NOT_FOUND and not model.task_named_by(request):
        reason = Reason.INTERNAL_ERROR
    details = _details_in(status)
    return UpstreamRpcError(code_in(details) or reason.rpc_code, message, details)


def _details_in(status: bytes) -> list[dict[str, Any]]:
    try:
        details: list[Message] = [
            detail for detail in status_pb2.Status.FromString(status).details if any(map(detail.Is, _DETAIL_TYPES))
        ]
        return [json_format.MessageToDict(detail) for detail in details]
    except DecodeError:
        return []


def _brief(refusal: Refusal, most_items: int, most_bytes: int) -> Refusal:
    def first(texts: dict[str, str]) -> dict[str, str]:
        kept = list(texts.items())[:most_items]
        return {_shortened(name, most_bytes): _shortened(text, most_bytes) for name, text in kept}

    metadata = first(refusal.metadata) | {"cutShort": "true"}
    return Refusal(refusal.reason, refusal.message, metadata=metadata, violations=first(refusal.violations))


def _shortened(text: str, most_bytes: int) -> str:
    encoded = text.encode()
    return text if len(encoded) <= most_bytes else encoded[:most_bytes].decode(errors="ignore") + _CUT_SHORT
